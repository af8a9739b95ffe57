// The graph's loops by their time, and the choice of one iteration.
import type { Loop } from '../api';
import { go, link, OTHER_GRAPH, type Place } from '../place';
import { count, time } from '../units';
import { loopName } from './captions';
import type { Graph } from './graph';
import type { Scene } from './scene';

const MAX_LISTED = 8;

/** The line of its first call. */
function siteOf(graph: Graph, { start, end }: Loop): string | null {
  for (let node = start; node <= end; node++) if (graph.label(node).site !== null) return graph.label(node).site;
  return null;
}

/** The main loop comes first, and the others by their time. They are of the first rank that has any. */
export function longestLoops(scene: Scene): Loop[] {
  const { graph } = scene;
  const timed = [...graph.loops.values()].filter((loop) => loop.totals && scene.has(loop.start));
  const rankOf = (loop: Loop | undefined) => loop && graph.location(loop.start).rank;
  const rank = rankOf(timed.find((loop) => loop.totals?.is_main) ?? timed[0]);
  const [isMain, timeOf] = [(it: Loop) => Number(it.totals?.is_main), (it: Loop) => it.totals?.time_ns ?? 0];
  return timed.filter((loop) => rankOf(loop) === rank).sort((a, b) => isMain(b) - isMain(a) || timeOf(b) - timeOf(a));
}

export function LoopList({ scene }: { scene: Scene }) {
  const [{ graph }, loops] = [scene, longestLoops(scene).slice(0, MAX_LISTED)];
  if (!loops[0]) return null;
  return (
    <section aria-label="Loops">
      <h2>Loops of rank {graph.location(loops[0].start).rank}, by time</h2>
      <ul class="loops">
        {loops.map((loop) => (
          <li key={loop.start}>
            <a href={link(graph.placeOf(loop.start))}>{loopName(loop)}</a> {time(loop.totals?.time_ns ?? 0)}
            <code class="faint" title={siteOf(graph, loop) ?? ''}>
              {siteOf(graph, loop)}
            </code>
          </li>
        ))}
      </ul>
    </section>
  );
}

/** Iterations count from 0, as steps do, and on through all the times that an inner loop is entered. */
export function IterationForm({ start, iterations }: { start: number; iterations: number }) {
  const onSubmit = (event: SubmitEvent) => {
    event.preventDefault();
    const iteration = String(Number(new FormData(event.target as HTMLFormElement).get('iteration')));
    go({ ...OTHER_GRAPH, loop: `${start},${iterations}`, iteration });
  };
  return (
    <form class="iteration" onSubmit={onSubmit}>
      <label>
        Iteration <input name="iteration" type="number" min={0} max={iterations - 1} defaultValue="0" required />
      </label>
      <button>Open alone</button>
    </form>
  );
}

export function IterationBanner({ place }: { place: Place }) {
  const [start, iterations] = place.loop?.split(',') ?? [];
  const [number, last] = [Number(place.iteration ?? 0), Number(iterations) - 1];
  const to = (text: string, other: number) =>
    other >= 0 && other <= last && <a href={link({ node: undefined, iteration: String(other) })}>{text}</a>;
  return (
    <div class="banner" role="status">
      <span>
        Iteration {count(number)} alone, of 0 to {count(last)}.
      </span>
      {to('Previous', number - 1)}
      {to('Next', number + 1)}
      <a href={link({ ...OTHER_GRAPH, unfolded: undefined, node: start })}>Whole graph</a>
    </div>
  );
}
