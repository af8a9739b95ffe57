// Messages by size, over the ranges in which UCX uses each protocol, and one-sided accesses by size.
import type { ProtocolRange, SizeClass, Traffic } from '../api';
import { bytes, count, counted, roundBytes } from '../units';

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [560, 280, 56, 24, 26, 24];
const MAX_TICKS = 8;
/** Of a range's name. */
const LETTER_WIDTH = 6.4;

/** Each power of two is one step, and empty messages have the first. */
const stepOf = (size: number) => (size < 1 ? 0 : 1 + Math.log2(size));
const nameOf = (range: ProtocolRange) => range.protocol + (range.multi_fragment ? ', in fragments' : '');

function Plot({ sizes, ranges, noun }: { sizes: SizeClass[]; ranges: ProtocolRange[]; noun: string }) {
  const steps = sizes.map((it) => Math.floor(stepOf(it.min_bytes)));
  const [first, last] = [Math.max(0, Math.min(...steps) - 2), Math.max(...steps) + 3];
  const x = (step: number) =>
    LEFT + ((Math.max(first, Math.min(last, step)) - first) / (last - first)) * (WIDTH - LEFT - RIGHT);
  const most = Math.max(...sizes.map((it) => it.count));
  const power = 10 ** Math.floor(Math.log10(most));
  const gridStep = Math.max(1, power * (most / power > 5 ? 2 : most / power > 2 ? 1 : 0.5));
  const lines = Math.ceil(most / gridStep);
  const floor = HEIGHT - BOTTOM;
  const y = (number: number) => floor - (number / (lines * gridStep)) * (floor - TOP);
  const stride = Math.ceil((last - first) / MAX_TICKS);
  return (
    <svg class="histogram" viewBox={`0 0 ${WIDTH} ${HEIGHT}`} role="group" aria-label="Sizes">
      {ranges.map((range, index) => {
        const [left, right] = [
          x(stepOf(range.from_bytes)),
          x(range.to_bytes === null ? last : stepOf(range.to_bytes + 1)),
        ];
        const names = [nameOf(range), range.multi_fragment ? 'in fragments' : range.protocol];
        return (
          <g key={index} class={`range ${range.protocol}`}>
            <rect x={left} y={0} width={right - left} height={floor} />
            <line x1={left} x2={left} y1={0} y2={floor} />
            <text x={(left + right) / 2} y={14}>
              {names.find((name) => name.length * LETTER_WIDTH < right - left) ?? index + 1}
            </text>
          </g>
        );
      })}
      {Array.from({ length: lines + 1 }, (_, line) => (
        <g key={line} class="grid">
          <line x1={LEFT} x2={WIDTH - RIGHT} y1={y(line * gridStep)} y2={y(line * gridStep)} />
          <text x={LEFT - 8} y={y(line * gridStep) + 4}>
            {(line * gridStep).toLocaleString('en-US', { notation: 'compact' })}
          </text>
        </g>
      ))}
      {sizes.map((size, index) => {
        const [step, top] = [steps[index] ?? 0, Math.min(y(size.count), floor - 2)];
        const text = `${count(size.min_bytes)} to ${count(size.max_bytes)} B: ${counted(size.count, noun)}, ${bytes(size.bytes)}`;
        return (
          <rect
            key={step}
            class="class"
            role="img"
            aria-label={text}
            x={x(step) + 1}
            y={top}
            width={x(step + 1) - x(step) - 2}
            height={floor - top}
          >
            <title>{text}</title>
          </rect>
        );
      })}
      {Array.from({ length: last - first + 1 }, (_, index) => first + index)
        .filter((step) => (step - first) % stride === 0)
        .map((step) => (
          <g key={step} class="tick">
            <line x1={x(step)} x2={x(step)} y1={floor} y2={floor + 5} />
            <text x={x(step)} y={floor + 18}>
              {roundBytes(step === 0 ? 0 : 2 ** (step - 1))}
            </text>
          </g>
        ))}
    </svg>
  );
}

export function Histogram({ traffic, ranges }: { traffic: Traffic; ranges: ProtocolRange[] }) {
  const title = `${traffic.layer.toUpperCase()}: messages by size`;
  if (traffic.sizes.length === 0) return null;
  return (
    <section class="card" aria-label={title}>
      <h2>{title}</h2>
      <Plot sizes={traffic.sizes} ranges={ranges} noun="message" />
      {ranges.length > 0 && (
        <ol class="ranges">
          {ranges.map((range, index) => (
            <li key={index}>
              <strong>{nameOf(range)}</strong> from {count(range.from_bytes)} B
              {range.from_setting && (
                <>
                  {' '}
                  (<code>{range.from_setting}</code>)
                </>
              )}
              <span class="faint">
                {' '}
                over {range.transport}: {counted(range.count, 'message')}
              </span>
            </li>
          ))}
        </ol>
      )}
    </section>
  );
}

export function AccessHistogram({ traffic: { layer, access_sizes: sizes, accesses } }: { traffic: Traffic }) {
  const title = `${layer.toUpperCase()}: puts, gets and atomics by size`;
  const unsized = accesses - sizes.reduce((sum, it) => sum + it.count, 0);
  if (accesses === 0) return null;
  return (
    <section class="card" aria-label={title}>
      <h2>{title}</h2>
      {sizes.length > 0 && <Plot sizes={sizes} ranges={[]} noun="transfer" />}
      {unsized > 0 && <p class="faint">The trace keeps only the totals of {counted(unsized, 'other transfer')}.</p>}
    </section>
  );
}
