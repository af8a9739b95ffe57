// The whole scene, squeezed into a corner, with a frame around what is on screen.
import { useEffect, useRef } from 'preact/hooks';
import { item } from './graph';
import { contextOf, visibleRect, type Picture, type View } from './paint';
import { NODE } from './scene';

const [WIDTH, HEIGHT] = [220, 84];

function paintAll(canvas: HTMLCanvasElement, { scene, palette, marked }: Picture): void {
  const context = contextOf(canvas, WIDTH, HEIGHT);
  if (!context) return;
  const [across, down] = [WIDTH / scene.width, HEIGHT / scene.height];
  const [width, height] = [Math.max(1, Math.floor(NODE.width * across)), Math.max(1, Math.floor(NODE.height * down))];
  // Many nodes fall on one pixel, which is painted once.
  const dots = (nodes: Iterable<number>, fill: (node: number) => string, room: number) => {
    const isPainted = new Uint8Array(WIDTH * HEIGHT);
    for (const node of nodes) {
      const [x, y] = [Math.floor(scene.x(node) * across), Math.floor(scene.y(node) * down)];
      if (isPainted[y * WIDTH + x]) continue;
      isPainted[y * WIDTH + x] = 1;
      context.fillStyle = fill(node);
      context.fillRect(x - (width >> 1) - room, y - (height >> 1) - room, width + 2 * room, height + 2 * room);
    }
  };
  context.fillStyle = palette.ground;
  context.fillRect(0, 0, WIDTH, HEIGHT);
  context.globalAlpha = marked ? 0.3 : 1;
  dots(
    scene.rows.flatMap((row) => row.nodes),
    (node) => item(palette.fills, scene.graph.kind(node)),
    0,
  );
  context.globalAlpha = 1;
  dots(
    [...(marked ?? [])].filter((node) => scene.has(node)),
    () => palette.mark,
    width > 2 ? 0 : 1,
  );
}

export function Minimap({
  picture,
  view,
  centre,
}: {
  picture: Picture;
  view: View;
  centre: (x: number, y: number) => void;
}) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const { scene, palette, marked } = picture;
  useEffect(() => {
    if (canvas.current) paintAll(canvas.current, picture);
  }, [scene, palette, marked]);
  const point = (event: PointerEvent) => {
    if (event.buttons !== 1) return;
    canvas.current?.setPointerCapture(event.pointerId);
    centre((event.offsetX / WIDTH) * scene.width, (event.offsetY / HEIGHT) * scene.height);
  };
  const rect = visibleRect(view);
  const [left, right] = [rect.left, rect.right].map((x) => Math.max(0, Math.min(1, x / scene.width)) * WIDTH) as [
    number,
    number,
  ];
  const [top, bottom] = [rect.top, rect.bottom].map((y) => Math.max(0, Math.min(1, y / scene.height)) * HEIGHT) as [
    number,
    number,
  ];
  return (
    <div class="minimap" style={{ width: `${WIDTH}px`, height: `${HEIGHT}px` }}>
      <canvas ref={canvas} role="img" aria-label="Minimap" onPointerDown={point} onPointerMove={point} />
      <span
        class="frame"
        style={{ transform: `translate(${left}px, ${top}px)`, width: `${right - left}px`, height: `${bottom - top}px` }}
      />
    </div>
  );
}
