// Data on its way, and what stands in its place until it has come.
import type { ComponentChildren } from 'preact';
import { useLayoutEffect, useState } from 'preact/hooks';
import { encode, get, reason, type Query, type Routes } from './api';

/** It has neither while it loads. */
export interface Loaded<T> {
  value?: T;
  error?: string;
}

/** With no query it asks for nothing. */
export function useLoaded<R extends keyof Routes>(route: R, query: Query | undefined): Loaded<Routes[R]> {
  const key = query && encode(query);
  const [answer, setAnswer] = useState<Loaded<Routes[R]> & { key?: string }>({});
  useLayoutEffect(() => {
    if (!query) return;
    const ended = new AbortController();
    const settle = (loaded: Loaded<Routes[R]>) => {
      if (!ended.signal.aborted) setAnswer({ ...loaded, key });
    };
    get(route, query, ended.signal).then(
      (value) => settle({ value }),
      (error: unknown) => settle({ error: reason(error) }),
    );
    return () => ended.abort();
  }, [key]);
  return answer.key === key ? answer : {};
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
