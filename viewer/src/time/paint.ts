// Draws a frame's ranks: as a heat map, or as single calls and their messages.
import { interpolateViridis } from 'd3-scale-chromatic';
import type { Calls, Frame } from '../api';
import { contextOf } from '../graph/paint';
import { colour } from '../theme';
import { level } from './frame';

export const RAMP = Array.from({ length: 51 }, (_, step) => interpolateViridis(step / 50));
/** The share of a row that stays free above and below its calls. */
const GAP = 0.18;

function paintCells(context: CanvasRenderingContext2D, { columns, rows }: Frame, width: number, height: number): void {
  const channels = RAMP.map((text) => parseInt(text.slice(1), 16));
  const image = new ImageData(columns.length, rows.length);
  const pixels = new DataView(image.data.buffer);
  rows.forEach(([, letters], row) => {
    for (let column = 0; column < columns.length; column++) {
      const rgb = channels[Math.round(level(letters, column) * (RAMP.length - 1))] ?? 0;
      pixels.setUint32(4 * (row * columns.length + column), rgb * 256 + 255);
    }
  });
  const cells = new OffscreenCanvas(image.width, image.height);
  cells.getContext('2d')?.putImageData(image, 0, 0);
  context.imageSmoothingEnabled = false;
  context.drawImage(cells, 0, 0, width, height);
}

function paintCalls(context: CanvasRenderingContext2D, frame: Frame, calls: Calls, width: number, height: number) {
  const rowHeight = height / frame.rows.length;
  const x = (ns: number) => (ns / frame.length_ns) * width;
  const within = (ns: number) => Math.max(0, Math.min(width, x(ns)));
  const bars = (fill: string, items: [number, number, number, number][]) => {
    context.fillStyle = colour(fill);
    for (const [row, begin, end] of items) {
      const length = Math.max(1, within(end) - within(begin));
      context.fillRect(within(begin), (row + GAP) * rowHeight, length, (1 - 2 * GAP) * rowHeight);
    }
  };
  context.fillStyle = colour('shade');
  context.fillRect(0, 0, width, height);
  bars('transfer', calls.calls);
  bars('wait', calls.waits);

  context.font = `11px ${colour('font')}`;
  context.textBaseline = 'middle';
  context.fillStyle = colour('ink');
  for (const [row, begin, end, place] of rowHeight > 16 ? calls.calls : []) {
    const name = calls.places[place]?.[1] ?? '';
    if (context.measureText(name).width + 8 < within(end) - within(begin))
      context.fillText(name, within(begin) + 4, (row + 0.5) * rowHeight);
  }

  const rowOf = new Map(frame.rows.map(([[rank]], row) => [rank, row]));
  context.strokeStyle = context.fillStyle = colour('edge-notify');
  for (const [row, begin, end, sender] of calls.messages) {
    const from = rowOf.get(sender);
    if (from === undefined) continue;
    context.beginPath();
    context.moveTo(x(begin), (from + 0.5) * rowHeight);
    context.lineTo(x(end), (row + 0.5) * rowHeight);
    context.stroke();
    context.fillRect(x(end) - 2, (row + 0.5) * rowHeight - 2, 4, 4);
  }
}

export function paint(canvas: HTMLCanvasElement, frame: Frame): void {
  const { width, height } = canvas.getBoundingClientRect();
  const context = width > 0 ? contextOf(canvas, width, height) : null;
  if (context && frame.calls) paintCalls(context, frame, frame.calls, width, height);
  else if (context && frame.rows.length > 0) paintCells(context, frame, width, height);
}
