// Where the parts of a frame lie. Positions are shares of the picture's width or height.
import type { Frame, Measure } from '../api';
import { count, counted, percent, time } from '../units';

/** A cell is a letter, from this on, of so many levels. */
const [FIRST_LETTER, LEVELS] = ['#'.charCodeAt(0), 50];

export const MEASURES: Record<Measure, string> = { waiting: 'Waiting', delay: 'Delay caused', computing: 'Computing' };

/** Times since the job began, and the first and the last rank. */
export interface Area {
  times: [fromNs: number, toNs: number];
  ranks: [first: number, last: number];
}

export function indexAt(share: number, length: number): number {
  return Math.max(0, Math.min(length - 1, Math.floor(share * length)));
}

/** From 0 to 1. */
export function level(letters: string, column: number): number {
  return (letters.charCodeAt(column) - FIRST_LETTER) / LEVELS;
}

export function nameRanks([first, last]: [number, number]): string {
  return first === last ? `rank ${first}` : `ranks ${first}-${last}`;
}

export function formatLevel({ measure, most }: Frame, share: number): string {
  return measure === 'delay' ? time(share * most) : percent(share);
}

/** On the axis of steps it takes whole columns. */
export function areaOf(frame: Frame, across: [number, number], down: [number, number]): Area {
  const column = (share: number) => frame.columns[indexAt(share, frame.columns.length)];
  const row = (share: number) => frame.rows[indexAt(share, frame.rows.length)]?.[0];
  const [from = 0, to = 0] = frame.is_by_steps
    ? [column(across[0])?.begin_ns, column(across[1])?.end_ns]
    : across.map((share) => Math.round(share * frame.length_ns));
  return {
    times: [frame.begin_ns + from, frame.begin_ns + Math.max(to, from + 1)],
    ranks: [row(down[0])?.[0] ?? 0, row(down[1])?.[1] ?? 0],
  };
}

/** With enough digits to tell the frame's ends apart. */
export function instant({ begin_ns, length_ns }: Frame, sinceBeginNs: number): string {
  const digits = Math.max(0, Math.min(9, 11 - Math.floor(Math.log10(length_ns))));
  return `${((begin_ns + sinceBeginNs) / 1e9).toFixed(digits)} s`;
}

function describeCall({ calls, length_ns, rows }: Frame, x: number, row: number): string | undefined {
  const isHere = ([own, begin, end]: number[]) =>
    own === row && (begin ?? 0) <= (x + 0.002) * length_ns && (end ?? 0) >= (x - 0.002) * length_ns;
  const call = calls?.calls.find(isHere);
  if (!calls || !call) return undefined;
  const [, begin, end, place] = call;
  const [site, name] = calls.places[place] ?? [];
  const wait = calls.waits.find((it) => it[0] === row && it[1] >= begin && it[2] <= end);
  const waiting = wait ? `, of which it waits ${time(wait[2] - wait[1])} for rank ${wait[3]}` : '';
  return `Rank ${rows[row]?.[0][0]}: ${name} at ${site} takes ${time(end - begin)}${waiting}`;
}

/** Of the cell or the call at a point. */
export function describe(frame: Frame, x: number, y: number): string {
  const [across, down] = [indexAt(x, frame.columns.length), indexAt(y, frame.rows.length)];
  const [column, row] = [frame.columns[across], frame.rows[down]];
  if (!column || !row) return '';
  const { steps } = column;
  const stepText =
    steps &&
    (steps.count === 1
      ? `step ${count(steps.first)} of ${time(steps.sum_ns)}`
      : `${counted(steps.count, 'step')} from ${count(steps.first)}, the slowest of ${time(steps.slowest_ns)}`);
  const value = `${MEASURES[frame.measure].toLowerCase()} ${formatLevel(frame, level(row[1], across))}`;
  const parts = [`At ${instant(frame, column.begin_ns)}`, stepText, nameRanks(row[0])];
  return describeCall(frame, x, down) ?? `${parts.filter(Boolean).join(', ')}: ${value}`;
}
