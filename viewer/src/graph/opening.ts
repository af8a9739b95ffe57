// Where a graph opens: where the user was in the last one, on the calls in which a job is stuck, or on its main loop.
import { useLayoutEffect } from 'preact/hooks';
import { adjust, here, type Place } from '../place';
import type { Subject } from '../subject';
import { item } from './graph';
import { longestLoops } from './Loops';
import { CELL, type Scene } from './scene';

/** What tells a call again in a graph with other ids and columns. */
type Anchor = [rank: number, beginNs: number, label: string];

const labelOf = ({ graph }: Scene, node: number) => {
  const { task, call, site } = graph.label(node);
  return `${task} ${call} ${site}`;
};

/** The one on screen. Ranks are chosen outside the graph's page. */
let shown: Scene | undefined;

/** Of the selected node, or else of the first on screen, unless that is the graph's beginning. */
export function anchor(): Place {
  const scene = shown;
  if (!scene) return {};
  const { node: name, at } = here();
  const [left = 0, top = 0] = at?.split(',').map(Number) ?? [];
  const selected = name === undefined ? undefined : scene.graph.find(name);
  const row = scene.rows.find((it) => it.y >= top && it.nodes.length > 0);
  const node = selected ?? (left > 0 ? row?.nodes.find((it) => scene.x(it) >= left) : undefined);
  if (node === undefined) return {};
  const { graph } = scene;
  return { near: [graph.location(node).rank, item(graph.columns.begin_ns, node), labelOf(scene, node)].join(',') };
}

/** The same call, or the folded one that it is a run of. Failing that, the last to begin before it. */
function nodeNear(scene: Scene, [rank, beginNs, label]: Anchor): number | undefined {
  const { graph } = scene;
  const begin = (node: number) => item(graph.columns.begin_ns, node);
  const earlier = graph.where((node) => scene.has(node) && begin(node) <= beginNs).sort((a, b) => begin(b) - begin(a));
  const alike = earlier.filter((node) => labelOf(scene, node) === label);
  const isOfRank = (node: number) => graph.location(node).rank === rank;
  return alike.find(isOfRank) ?? earlier.find(isOfRank) ?? alike[0] ?? earlier[0];
}

export function useOpening({ about, place }: Subject, scene: Scene): void {
  const { graph } = scene;
  useLayoutEffect(() => {
    shown = scene;
    return () => (shown = undefined);
  }, [scene]);
  useLayoutEffect(() => {
    if (place.near === undefined) return;
    const [rank, beginNs, ...label] = place.near.split(',');
    adjust({ ...graph.placeOf(nodeNear(scene, [Number(rank), Number(beginNs), label.join(',')])), near: undefined });
  }, [place.near, scene]);
  useLayoutEffect(() => {
    const isPlaced = [place.node, place.at, place.seek, place.near].some((it) => it !== undefined);
    if (isPlaced) return;
    const hasStopped = about.outcome !== null && about.outcome !== 'finished' && about.outcome !== 'running';
    const [stuck] = hasStopped ? graph.where((node) => graph.unfinished.has(node) && scene.has(node)) : [];
    const [main] = longestLoops(scene).filter((loop) => loop.totals?.is_main);
    if (stuck !== undefined) adjust(graph.placeOf(stuck));
    // Nothing is selected, so that the findings and the list of loops stay in view.
    else if (main && place.loop === undefined) adjust({ at: `${Math.max(0, scene.x(main.start) - CELL.width)},0,1` });
  }, [graph]);
}
