// Who sent how much to whom.
import { interpolateViridis } from 'd3-scale-chromatic';
import { useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import type { Traffic } from '../api';
import { bytes, count, counted } from '../units';

const MAX_TICKS = 8;
/** Between the least and the most, from which colours follow the logarithm. */
const WIDE_RATIO = 100;
const RAMP = `linear-gradient(to top, ${Array.from({ length: 9 }, (_, step) => interpolateViridis(step / 8)).join()})`;

export function HeatMap({
  traffic: { layer, cells },
  ranks,
  ranksPerCell,
}: {
  traffic: Traffic;
  ranks: number;
  ranksPerCell: number;
}) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const [focus, setFocus] = useState<[from: number, to: number]>();
  const across = Math.ceil(ranks / ranksPerCell);
  const scale = useMemo(() => {
    const isBytes = cells.some((cell) => cell[3] > 0);
    const values = cells.map((cell) => cell[isBytes ? 3 : 2]);
    const most = values.reduce((a, b) => Math.max(a, b), 1);
    const least = values.reduce((a, b) => Math.min(a, Math.max(b, 1)), most);
    const isLogarithmic = most > least * WIDE_RATIO;
    const share = (value: number) =>
      isLogarithmic ? Math.log(Math.max(value, least) / least) / Math.log(most / least) : value / most;
    return {
      shares: values.map(share),
      most,
      least: isLogarithmic ? least : 0,
      isLogarithmic,
      format: isBytes ? bytes : count,
    };
  }, [cells]);
  useLayoutEffect(() => {
    const context = canvas.current?.getContext('2d');
    if (!context) return;
    context.clearRect(0, 0, across, across);
    cells.forEach(([from, to], index) => {
      context.fillStyle = interpolateViridis(scale.shares[index] ?? 0);
      context.fillRect(to, from, 1, 1);
    });
  }, [scale]);

  const within = (cell: number) => Math.max(0, Math.min(across - 1, Math.floor(cell)));
  const point = (event: PointerEvent) => {
    const { width, height } = (event.currentTarget as Element).getBoundingClientRect();
    setFocus([within((event.offsetY / height) * across), within((event.offsetX / width) * across)]);
  };
  const step = (event: KeyboardEvent) => {
    const [down, right] =
      { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key] ?? [];
    if (down === undefined || right === undefined) return;
    event.preventDefault();
    setFocus(focus ? [within(focus[0] + down), within(focus[1] + right)] : [0, 0]);
  };
  const nameOf = (cell: number) => {
    const [first, last] = [cell * ranksPerCell, Math.min(ranks, (cell + 1) * ranksPerCell) - 1];
    return first === last ? `rank ${first}` : `ranks ${first}-${last}`;
  };
  const reading = ([from, to]: [number, number]) => {
    const cell = cells.find((it) => it[0] === from && it[1] === to);
    return `From ${nameOf(from)} to ${nameOf(to)}: ${cell ? `${bytes(cell[3])} in ${counted(cell[2], 'transfer')}` : 'nothing'}`;
  };
  const stride = 2 ** Math.max(0, Math.ceil(Math.log2(across / MAX_TICKS)));
  const at = (cell: number) => `${(100 * cell) / across}%`;
  const ticks = (side: 'left' | 'top') =>
    Array.from({ length: Math.ceil(across / stride) }, (_, index) => (
      <span key={index} style={{ [side]: at(index * stride + 0.5) }}>
        {index * stride * ranksPerCell}
      </span>
    ));
  const title = `${layer.toUpperCase()}: rank to rank`;
  return (
    <section class="card" aria-label={title}>
      <h2>{title}</h2>
      <div class="heat-map">
        <span class="axis to">to rank</span>
        <span class="axis from">from rank</span>
        <div class="ticks across">{ticks('left')}</div>
        <div class="ticks down">{ticks('top')}</div>
        <div class="cells">
          <canvas
            ref={canvas}
            width={across}
            height={across}
            tabIndex={0}
            aria-label="Heat map; the arrow keys read its cells"
            onPointerMove={point}
            onPointerLeave={() => setFocus(undefined)}
            onKeyDown={step}
          />
          {focus && (
            <span class="cursor" style={{ top: at(focus[0]), left: at(focus[1]), width: at(1), height: at(1) }} />
          )}
        </div>
        <div class="ramp" style={{ background: RAMP }} />
        <div class="ends">
          <span>{scale.format(scale.most)}</span>
          {scale.isLogarithmic && <span>log scale</span>}
          <span>{scale.format(scale.least)}</span>
        </div>
      </div>
      <p class={focus ? 'reading' : 'reading faint'} aria-live="polite">
        {focus
          ? reading(focus)
          : `Point at a cell to read it.${ranksPerCell > 1 ? ` Each is the sum of ${ranksPerCell} by ${ranksPerCell} ranks.` : ''}`}
      </p>
    </section>
  );
}
