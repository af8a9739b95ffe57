// The text that lies beside and over the canvas: lanes' labels and loops' capsules.
import type { GraphLocation, Loop } from '../api';
import { loopCount } from './graph';
import { visibleRect, type View } from './paint';
import { CELL, type Scene } from './scene';

/** Of a label with one line, and with two. */
const [LINE, TWO_LINES] = [15, 32];
/** Below this zoom, a capsule is shown only where it fits into its loop and covers no other. */
const ALL_CAPSULES_FROM_ZOOM = 0.35;
const CAPSULE = { height: 18, letter: 7, padding: 24 };

export function locationName({ rank, stream, queue }: GraphLocation): string {
  return `Rank ${rank} / Stream ${stream} / Queue ${queue}`;
}

export function loopName(loop: Loop): string {
  return `${loop.totals?.is_main ? 'Main loop' : 'Loop'} ${loopCount(loop)}`.trim();
}

export function LocationLabels({ scene, view }: { scene: Scene; view: View }) {
  const room = CELL.height * view.transform.k;
  const labels = [];
  let free = -Infinity;
  for (const { lane, y, opensRank } of scene.rowsIn(visibleRect(view))) {
    const middle = view.transform.applyY(y);
    if (room < LINE && (!opensRank || middle < free)) continue;
    free = middle + LINE;
    labels.push(
      <li
        key={y}
        class={opensRank ? 'opens-rank' : ''}
        title={lane.title ?? undefined}
        style={{ transform: `translateY(${Math.round(middle)}px) translateY(-50%)` }}
      >
        <span>{room < LINE ? `Rank ${lane.rank}` : locationName(lane)}</span>
        {room >= TWO_LINES && lane.title && <small>{lane.title}</small>}
      </li>,
    );
  }
  return (
    <ul class="lanes" aria-label="Lanes">
      {labels}
    </ul>
  );
}

/** A capsule stays on screen as long as its loop does, to the right of the outer loops'. */
export function Capsules({ scene, view, reveal }: { scene: Scene; view: View; reveal: (node: number) => void }) {
  const { transform } = view;
  const ends = new Map<Loop | undefined, number>();
  const boxes = scene.boxesIn(visibleRect(view));
  const placed: { x: number; y: number; width: number }[] = [];
  return (
    <>
      {boxes.map(({ loop, left, top, right }) => {
        const name = loopName(loop);
        const width = name.length * CAPSULE.letter + CAPSULE.padding;
        const least = Math.max(transform.applyX(left) + 6, ends.get(scene.graph.loopAround(loop.start)) ?? 6);
        const [x, y] = [Math.min(least, transform.applyX(right) - width), transform.applyY(top) - CAPSULE.height / 2];
        if (transform.k < ALL_CAPSULES_FROM_ZOOM) {
          const covers = (it: (typeof placed)[0]) =>
            Math.abs(it.y - y) < CAPSULE.height && it.x < x + width && x < it.x + it.width;
          if ((right - left) * transform.k < width || placed.some(covers)) return null;
          placed.push({ x, y, width });
        }
        ends.set(loop, x + width);
        return (
          <button
            key={loop.start}
            class="capsule"
            title="Go to the loop’s start"
            tabIndex={-1}
            style={{ transform: `translate(${Math.round(x)}px, ${Math.round(y)}px)` }}
            onClick={() => reveal(loop.start)}
          >
            {name}
          </button>
        );
      })}
    </>
  );
}
