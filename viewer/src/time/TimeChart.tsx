// The steps' times above the ranks, with their axes. A drag selects an area.
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Frame } from '../api';
import { count } from '../units';
import { areaOf, describe, formatLevel, indexAt, instant, MEASURES, type Area } from './frame';
import { paint, RAMP } from './paint';
import { StepChart } from './StepChart';

const HEIGHT = { row: 44, least: 88, most: 384 };
const [TICKS_ACROSS, TICKS_DOWN] = [5, 12];
/** In pixels. A flatter drag keeps all ranks, and a narrower one all times. */
const LEAST_DRAG = 6;

type Point = [x: number, y: number];

function Legend({ frame }: { frame: Frame }) {
  return frame.calls ? (
    <ul class="legend">
      {Object.entries({ 'in a call': 'transfer', waiting: 'wait', message: 'edge-notify' }).map(([name, colour]) => (
        <li key={name}>
          <span class="swatch" style={{ background: `var(--${colour})` }} />
          {name}
        </li>
      ))}
    </ul>
  ) : (
    <p class="levels">
      {MEASURES[frame.measure]} {formatLevel(frame, 0)}
      <span style={{ background: `linear-gradient(to right, ${RAMP.join()})` }} />
      {formatLevel(frame, 1)}
    </p>
  );
}

function ticksAcross(frame: Frame): [share: number, text: string][] {
  const { columns } = frame;
  const shares = Array.from({ length: TICKS_ACROSS }, (_, tick) => (tick + 0.5) / TICKS_ACROSS);
  if (!frame.is_by_steps) return shares.map((share) => [share, instant(frame, share * frame.length_ns)]);
  return [...new Set(shares.map((share) => indexAt(share, columns.length)))].map((column) => [
    (column + 0.5) / columns.length,
    `step ${count(columns[column]?.steps?.first ?? 0)}`,
  ]);
}

export function TimeChart({ frame, select }: { frame: Frame; select?: (area: Area) => void }) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const [point, setPoint] = useState<Point>();
  const [anchor, setAnchor] = useState<Point>();
  const { rows } = frame;
  const { theme } = document.documentElement.dataset;
  useLayoutEffect(() => {
    const element = canvas.current;
    if (!element) return;
    const observer = new ResizeObserver(() => paint(element, frame));
    observer.observe(element);
    return () => observer.disconnect();
  }, [frame, theme]);

  const size = (): Point => [canvas.current?.clientWidth ?? 1, canvas.current?.clientHeight ?? 1];
  const pointOf = ({ clientX, clientY }: MouseEvent): Point => {
    const { left = 0, top = 0 } = canvas.current?.getBoundingClientRect() ?? {};
    const within = (share: number) => Math.max(0, Math.min(1, share));
    return [within((clientX - left) / size()[0]), within((clientY - top) / size()[1])];
  };
  const extent = (axis: 0 | 1, from: Point, to: Point): Point | undefined => {
    const [a, b] = [from[axis], to[axis]];
    return Math.abs(a - b) * size()[axis] < LEAST_DRAG ? undefined : [Math.min(a, b), Math.max(a, b)];
  };
  const dragged = (to: Point | undefined): [Point, Point] | undefined => {
    const [across, down] = anchor && to ? [extent(0, anchor, to), extent(1, anchor, to)] : [];
    return (across ?? down) && [across ?? [0, 1], down ?? [0, 1]];
  };
  const onPointerDown = (event: PointerEvent) => {
    if (!select || event.button !== 0) return;
    (event.currentTarget as Element).setPointerCapture(event.pointerId);
    setAnchor(pointOf(event));
  };
  const onPointerUp = (event: PointerEvent) => {
    const box = dragged(pointOf(event));
    setAnchor(undefined);
    if (box) select?.(areaOf(frame, ...box));
  };
  const box = dragged(point);
  const percent = (share: number) => `${100 * share}%`;
  const height = Math.max(HEIGHT.least, Math.min(HEIGHT.most, rows.length * HEIGHT.row));
  const stride = Math.ceil(rows.length / TICKS_DOWN);
  const isMerged = rows.some(([[first, last]]) => first < last);
  return (
    <>
      <div
        class={select ? 'time-chart selects' : 'time-chart'}
        onPointerDown={onPointerDown}
        onPointerUp={onPointerUp}
        onPointerMove={(event) => setPoint(pointOf(event))}
        onPointerLeave={() => setPoint(undefined)}
      >
        <StepChart frame={frame} />
        <div class="ticks rows">
          {rows.map(
            ([[rank]], row) =>
              row % stride === 0 && (
                <span key={row} style={{ top: percent((row + 0.5) / rows.length) }}>
                  Rank {rank}
                </span>
              ),
          )}
        </div>
        <div class="ranks" style={{ height: `${height}px` }}>
          <canvas ref={canvas} role="img" aria-label={frame.calls ? 'Calls and messages' : 'Heat map of ranks'} />
          {box && (
            <span
              class="cursor"
              style={{
                inset: [box[1][0], 1 - box[0][1], 1 - box[1][1], box[0][0]].map(percent).join(' '),
              }}
            />
          )}
        </div>
        <div class="ticks columns">
          {ticksAcross(frame).map(([share, text]) => (
            <span key={share} style={{ left: percent(share) }}>
              {text}
            </span>
          ))}
        </div>
      </div>
      <div class="time-foot">
        <p class={point ? 'wraps' : 'faint'} aria-live="polite">
          {point
            ? describe(frame, ...point)
            : `Point at a cell to read it.${select ? ' Drag to zoom in.' : ''}${isMerged ? ' A row shows the highest of its ranks.' : ''}`}
        </p>
        <Legend frame={frame} />
      </div>
    </>
  );
}
