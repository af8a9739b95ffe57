// The graph's keys.
import type { Camera } from './camera';
import { visibleRect, type Picture } from './paint';

export const KEYS = [
  ['← ↑ → ↓', 'select the next node'],
  ['Shift + arrows', 'pan'],
  ['p  c', 'parent, child'],
  ['Home  End', 'the lane’s first, last node'],
  ['+  −  0', 'zoom in, out, to 100%'],
  ['f', 'fit the whole graph'],
  ['/', 'search'],
  ['Esc', 'select nothing'],
] as const;

const DIRECTIONS: Record<string, [right: number, down: number]> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};
const PAN_STEP = 160;

/** It is not being typed into a field, and is not one of the browser's. */
export function isCommand(event: KeyboardEvent): boolean {
  return (
    !event.ctrlKey &&
    !event.metaKey &&
    !event.altKey &&
    !(event.target as Element).closest('input:not([type=checkbox]), select')
  );
}

function nodeFor(key: string, { scene, selection }: Picture, camera: Camera): number | undefined {
  const direction = DIRECTIONS[key];
  const lane = scene.rows[selection ? scene.row(selection.node) : 0]?.nodes;
  if (key === 'Home' || key === 'End') return lane?.at(key === 'Home' ? 0 : -1);
  if (!selection) return direction && scene.nodesIn(visibleRect(camera.view)).find((node) => camera.shows(node));
  if (direction) return scene.neighbour(selection.node, ...direction);
  if (key !== 'p' && key !== 'c') return undefined;
  const { graph } = scene;
  const [near, far] = key === 'p' ? (['to', 'from'] as const) : (['from', 'to'] as const);
  const others = [...selection.edges, ...graph.carried]
    .filter((edge) => edge[near] === selection.node && scene.has(edge[far]))
    .map((edge) => edge[far]);
  // The arrows go along the lane and to the rank's other lanes already.
  return (
    others.find((node) => graph.location(node).rank !== graph.location(selection.node).rank) ??
    others.find((node) => scene.row(node) !== scene.row(selection.node)) ??
    others[0]
  );
}

/** Returns whether the key meant something. */
export function press(
  { key, shiftKey }: KeyboardEvent,
  picture: Picture,
  camera: Camera,
  select: (node: number | undefined, isJump: boolean) => void,
): boolean {
  const direction = DIRECTIONS[key];
  if (direction && shiftKey) camera.pan(direction[0] * PAN_STEP, direction[1] * PAN_STEP);
  else if (key === '+' || key === '=') camera.zoomBy(1);
  else if (key === '-') camera.zoomBy(-1);
  else if (key === '0') camera.zoomTo(1);
  else if (key === 'f') camera.fit();
  else if (key === 'Escape') select(undefined, false);
  else {
    const node = nodeFor(key, picture, camera);
    if (node === undefined) return direction !== undefined;
    select(node, direction === undefined);
  }
  return true;
}
