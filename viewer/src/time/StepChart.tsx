// How long the steps of each column take: their mean, and above it the slowest.
import type { Frame } from '../api';
import { count, time } from '../units';

/** The slowest step gets a label if it takes this many times the mean. */
const NOTABLE = 1.5;

export function StepChart({ frame: { columns } }: { frame: Frame }) {
  const all = columns.flatMap(({ steps }, column) => (steps ? [{ ...steps, column }] : []));
  const slowest = all.reduce((a, b) => (a && a.slowest_ns >= b.slowest_ns ? a : b), all.at(0));
  if (!slowest) return null;
  const total = (key: 'sum_ns' | 'count') => all.reduce((sum, it) => sum + it[key], 0);
  const isNotable = slowest.slowest_ns >= (NOTABLE * total('sum_ns')) / total('count');
  const bars = (timeOf: (steps: (typeof all)[0]) => number) =>
    all.map((it) => `M${it.column} 1h1v${-timeOf(it) / slowest.slowest_ns}h-1z`).join('');
  const share = (slowest.column + 0.5) / columns.length;
  return (
    <>
      <div class="scale">
        <span>{time(slowest.slowest_ns)}</span>
        <span>
          <span class="swatch slowest" /> slowest
          <br />
          <span class="swatch mean" /> mean step
        </span>
        <span>0</span>
      </div>
      <div class="steps">
        <svg viewBox={`0 0 ${columns.length} 1`} preserveAspectRatio="none" role="img" aria-label="Time per step">
          <path class="slowest" d={bars((it) => it.slowest_ns)} />
          <path class="mean" d={bars((it) => it.sum_ns / it.count)} />
        </svg>
        {isNotable && (
          <span class="peak" style={share < 0.5 ? { left: `${100 * share}%` } : { right: `${100 * (1 - share)}%` }}>
            step {count(slowest.slowest)}: {time(slowest.slowest_ns)}
          </span>
        )}
      </div>
    </>
  );
}
