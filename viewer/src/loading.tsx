// Data on its way, and what stands in its place until it has come.
import type { ComponentChildren } from 'preact';
import { useLayoutEffect, useState } from 'preact/hooks';
import { encode, get, reason, type Query, type Routes } from './api';

/** It has neither while it loads. */
export interface Loaded<T> {
  value?: T;
  error?: string;
}

/** The least pause before a running job is read again, and how many times as long as the last reading it is. */
const PAUSE = { leastMs: 2000, factor: 4 };

interface Answer<T> extends Loaded<T> {
  key?: string;
  /** Whether the job was running when this was asked for. */
  wasLive?: boolean;
  tookMs?: number;
}

/** With no query it asks for nothing. While `isLive` holds it asks again and again, and once more after that. */
export function useLoaded<R extends keyof Routes>(
  route: R,
  query: Query | undefined,
  isLive: (value?: Routes[R]) => boolean = () => false,
): Loaded<Routes[R]> {
  const key = query && encode(query);
  const [answer, setAnswer] = useState<Answer<Routes[R]>>({});
  const [isCurrent, isLiveNow] = [answer.key === key, isLive(answer.value)];
  const loadAfter = (delayMs: number) => {
    if (!query) return;
    const ended = new AbortController();
    const timer = setTimeout(() => {
      const start = performance.now();
      const settle = (loaded: Loaded<Routes[R]>) => {
        if (!ended.signal.aborted) setAnswer({ ...loaded, key, wasLive: isLiveNow, tookMs: performance.now() - start });
      };
      get(route, query, ended.signal).then(
        (value) => settle({ value }),
        (error: unknown) => settle({ error: reason(error) }),
      );
    }, delayMs);
    return () => {
      clearTimeout(timer);
      ended.abort();
    };
  };
  useLayoutEffect(() => loadAfter(0), [key]);
  const repeats = isCurrent && (isLiveNow || answer.wasLive);
  useLayoutEffect(
    () => (repeats ? loadAfter(Math.max(PAUSE.leastMs, PAUSE.factor * (answer.tookMs ?? 0))) : undefined),
    [answer, repeats],
  );
  return isCurrent ? answer : {};
}

export function Notice({
  title,
  isError,
  children,
}: {
  title: string;
  isError?: boolean;
  children: ComponentChildren;
}) {
  return (
    <div class="notice" role={isError ? 'alert' : 'status'}>
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Pending({ loaded, what }: { loaded: Loaded<unknown>; what: string }) {
  return loaded.error === undefined ? (
    <div class="notice" aria-busy="true">
      <span class="spinner" />
      <p>Reading {what}…</p>
    </div>
  ) : (
    <Notice title={`Cannot show ${what}`} isError>
      <p>{loaded.error.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase())}</p>
    </Notice>
  );
}
