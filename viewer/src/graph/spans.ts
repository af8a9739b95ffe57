/** The first index in `0..length` that is not before, or `length`. */
export function firstNot(length: number, isBefore: (index: number) => boolean): number {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isBefore(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

export interface Span {
  left: number;
  right: number;
}

/** Finds the spans that overlap a range. Those of like length are kept together, so a long one hides no short ones. */
export class Spans<T extends Span> {
  /** Those of level n are shorter than 4 to the n, and sorted by their left end. */
  private readonly levels: (T[] | undefined)[] = [];

  constructor(spans: Iterable<T>) {
    for (const span of spans) (this.levels[(33 - Math.clz32(span.right - span.left)) >> 1] ??= []).push(span);
    for (const level of this.levels) level?.sort((a, b) => a.left - b.left);
  }

  within(left: number, right: number): T[] {
    return this.levels.flatMap((spans = [], level) => {
      const from = (column: number) => firstNot(spans.length, (index) => (spans[index]?.left ?? 0) < column);
      return spans.slice(from(left - 4 ** level), from(right + 1)).filter((span) => span.right >= left);
    });
  }
}
