// Sets of ranks, and their text: `0-7,12`.
import type { About } from './api';

const CHOSEN_AT_FIRST = 8;

export function allRanks(about: About): number[] {
  return about.hosts.flatMap((host) => host.ranks).sort((a, b) => a - b);
}

/** Those of `all` that the text names, or nothing if it is no list. */
export function parseRanks(text: string, all: number[]): number[] | undefined {
  const ranges: [number, number][] = [];
  for (const item of text
    .replace(/\s*[-–]\s*/g, '-')
    .split(/[\s,]+/)
    .filter(Boolean)) {
    const [, first, last = first] = /^(\d+)(?:-(\d+))?$/.exec(item) ?? [];
    if (first === undefined || Number(first) > Number(last)) return undefined;
    ranges.push([Number(first), Number(last)]);
  }
  return all.filter((rank) => ranges.some(([first, last]) => first <= rank && rank <= last));
}

export function formatRanks(ranks: Iterable<number>): string {
  const runs: [number, number][] = [];
  for (const rank of [...new Set(ranks)].sort((a, b) => a - b)) {
    const run = runs.at(-1);
    if (run?.[1] === rank - 1) run[1] = rank;
    else runs.push([rank, rank]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join();
}

export function chosenRanks(text: string | undefined, about: About): number[] {
  const all = allRanks(about);
  return (text === undefined ? undefined : parseRanks(text, all)) ?? all.slice(0, CHOSEN_AT_FIRST);
}
