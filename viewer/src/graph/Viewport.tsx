// The canvas, and what is laid over it.
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { adjust, go } from '../place';
import { Camera, ZOOM } from './camera';
import { Capsules, LocationLabels } from './captions';
import { isCommand, press } from './keys';
import { Minimap } from './Minimap';
import { paint, type Picture, type View } from './paint';

/** Browsers limit how often the address may change. */
const REST_MS = 150;

interface Props {
  picture: Picture;
  at: string | undefined;
  /** Selects a node and centres it. */
  reveal: (node: number) => void;
}

export function Viewport({ picture, at, reveal }: Props) {
  const { scene, selection } = picture;
  const canvas = useRef<HTMLCanvasElement>(null);
  const camera = useRef<Camera | undefined>(undefined);
  const resting = useRef(0);
  /** The position that this camera last put in the address. It may have moved on since. */
  const written = useRef<string | undefined>(undefined);
  const [view, setView] = useState<View>();

  useLayoutEffect(() => {
    if (!canvas.current) return;
    const rest = (now: string) => {
      clearTimeout(resting.current);
      resting.current = setTimeout(() => adjust({ at: (written.current = now) }), REST_MS);
    };
    const made = (camera.current = new Camera(canvas.current, scene, setView, rest));
    return () => {
      clearTimeout(resting.current);
      written.current = undefined;
      made.close();
    };
  }, [scene]);
  useLayoutEffect(() => {
    if (at !== undefined && at === written.current) return;
    written.current = undefined;
    if (at === undefined && selection) camera.current?.centreNode(selection.node);
    else camera.current?.restore(at);
  }, [scene, at, selection?.node]);
  useLayoutEffect(() => {
    if (canvas.current && view) paint(canvas.current, picture, view);
  }, [picture, view]);

  const select = (node: number | undefined, isStep: boolean, isClicked = false) => {
    const stays = node === undefined || isClicked || camera.current?.shows(node);
    const name = node === undefined ? undefined : scene.graph.name(node);
    (isStep ? go : adjust)({ node: name, at: stays ? camera.current?.at : undefined });
  };
  useEffect(() => {
    const onKeyDown = (event: KeyboardEvent) => {
      if (camera.current && isCommand(event) && press(event, picture, camera.current, select)) event.preventDefault();
    };
    addEventListener('keydown', onKeyDown);
    return () => removeEventListener('keydown', onKeyDown);
  }, [picture]);

  const nodeUnder = (event: MouseEvent) =>
    view && scene.nodeAt(...view.transform.invert([event.offsetX, event.offsetY]));
  const hover = (event: MouseEvent) => {
    const [node, target] = [nodeUnder(event), event.currentTarget as HTMLElement];
    const label = node === undefined ? undefined : scene.graph.label(node);
    target.title = [label?.task, label?.call, label?.site].filter(Boolean).join('\n');
    target.classList.toggle('over-node', label !== undefined);
  };
  const zoom = view?.transform.k ?? 1;
  return (
    <div class="viewport">
      {view ? <LocationLabels scene={scene} view={view} /> : <ul class="lanes" />}
      <div class="stage">
        <canvas
          ref={canvas}
          class="scene"
          tabIndex={0}
          role="application"
          aria-label="Task graph"
          onClick={(event) => select(nodeUnder(event), true, true)}
          onMouseMove={hover}
        />
        {view && <Capsules scene={scene} view={view} reveal={reveal} />}
        {view && <Minimap picture={picture} view={view} centre={(x, y) => camera.current?.centre(x, y)} />}
        <div class="zoom joined">
          <button
            aria-label="Zoom out"
            disabled={zoom <= (camera.current?.leastZoom ?? ZOOM.least)}
            onClick={() => camera.current?.zoomBy(-1)}
          >
            −
          </button>
          <button title="Reset the zoom" onClick={() => camera.current?.zoomTo(1)}>
            {zoom < ZOOM.least ? Number((zoom * 100).toPrecision(2)) : Math.round(zoom * 100)}%
          </button>
          <button aria-label="Zoom in" disabled={zoom >= ZOOM.most} onClick={() => camera.current?.zoomBy(1)}>
            +
          </button>
          <button title="Fit the whole graph in the window" onClick={() => camera.current?.fit()}>
            Fit
          </button>
        </div>
      </div>
    </div>
  );
}
