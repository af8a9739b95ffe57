// Draws the part of a scene that is on screen. Positions are worked out here, since a canvas's own transform has too few
// digits for a long graph.
import type { ZoomTransform } from 'd3-zoom';
import { colour } from '../theme';
import { EDGE_KINDS, item, loopCount, type Edge } from './graph';
import { KINDS } from './kinds';
import { CELL, NODE, RANK_GAP, type Rect, type Scene } from './scene';

/** The zooms from which each detail is drawn. */
const DETAIL = { edges: 0.2, shapes: 0.3, text: 0.5, secondLine: 0.8 };
const DIMMED = 0.22;
const DASH = 5;

export function readPalette() {
  return {
    font: colour('font'),
    ground: colour('surface'),
    shade: colour('shade'),
    outline: colour('outline'),
    loop: colour('loop'),
    selection: colour('text'),
    mark: colour('mark'),
    fills: KINDS.map((kind) => colour(`fill-${kind}`)),
    inks: KINDS.map((kind) => colour(`ink-${kind}`) || colour('ink')),
    edges: EDGE_KINDS.map((kind) => colour(`edge-${kind.replace(' ', '-')}`)),
  };
}

export type Palette = ReturnType<typeof readPalette>;

export interface Picture {
  scene: Scene;
  palette: Palette;
  selection: { node: number; edges: Edge[] } | undefined;
  /** All others are dimmed. */
  marked: Set<number> | undefined;
}

export interface View {
  transform: ZoomTransform;
  width: number;
  height: number;
}

export function visibleRect({ transform, width, height }: View): Rect {
  return {
    left: transform.invertX(0),
    top: transform.invertY(0),
    right: transform.invertX(width),
    bottom: transform.invertY(height),
  };
}

const fitted = new Map<string, string>();

class Painter {
  private readonly scene: Scene;
  private readonly palette: Palette;
  private readonly transform: ZoomTransform;
  private readonly zoom: number;
  private readonly rect: Rect;

  constructor(
    private readonly context: CanvasRenderingContext2D,
    private readonly picture: Picture,
    private readonly view: View,
  ) {
    ({ scene: this.scene, palette: this.palette } = picture);
    this.transform = view.transform;
    this.zoom = view.transform.k;
    this.rect = visibleRect(view);
  }

  paint(): void {
    const {
      context,
      palette,
      scene,
      picture: { marked, selection },
    } = this;
    const nodes = scene.nodesIn(this.rect);
    this.lanes();
    this.loops();
    context.globalAlpha = marked ? 2 * DIMMED : 1;
    const edges = this.zoom >= DETAIL.edges ? scene.edgesIn(this.rect) : [];
    palette.edges.forEach((stroke, kind) =>
      this.arrows(
        edges.filter((edge) => edge.kind === kind),
        stroke,
        1,
      ),
    );
    context.globalAlpha = 1;
    if (marked) {
      const [bright, dim] = [nodes.filter((node) => marked.has(node)), nodes.filter((node) => !marked.has(node))];
      this.boxes(dim, palette.ground);
      context.globalAlpha = DIMMED;
      this.nodes(dim, true);
      context.globalAlpha = 1;
      this.arrows(
        edges.filter((edge) => marked.has(edge.from) && marked.has(edge.to)),
        palette.mark,
        1.6,
      );
      this.rings(bright, palette.mark, 2);
      this.nodes(bright, false);
    } else {
      this.nodes(nodes, false);
    }
    if (selection) {
      this.arrows(
        selection.edges.filter((edge) => scene.has(edge.from) && scene.has(edge.to)),
        palette.selection,
        1.6,
      );
      this.rings([selection.node], palette.selection, marked ? 5 : 3);
    }
  }

  private x(node: number): number {
    return this.transform.applyX(this.scene.x(node));
  }

  private y(node: number): number {
    return this.transform.applyY(this.scene.y(node));
  }

  private lanes(): void {
    const { context, palette, view } = this;
    context.fillStyle = palette.ground;
    context.fillRect(0, 0, view.width, view.height);
    context.fillStyle = palette.shade;
    for (const row of this.scene.rowsIn(this.rect).filter((it) => it.isShaded)) {
      const edge = (y: number) => Math.round(this.transform.applyY(y + RANK_GAP / 4));
      const top = edge(row.y - CELL.height / 2 - (row.opensRank ? RANK_GAP : 0));
      context.fillRect(0, top, view.width, edge(row.y + CELL.height / 2) - top);
    }
  }

  private loops(): void {
    const { context, transform } = this;
    // Dashes cost their whole length, so a box is cut at the screen's edge, by whole dashes.
    const cut = (from: number, to: number, size: number): [number, number] => [
      Math.round(from < 0 ? (from % (2 * DASH)) - 2 * DASH : from) + 0.5,
      Math.round(Math.min(to, size + DASH)) + 0.5,
    ];
    context.strokeStyle = this.palette.loop;
    context.lineWidth = 1;
    context.setLineDash([DASH, DASH]);
    for (const box of this.scene.boxesIn(this.rect)) {
      const [left, right] = cut(transform.applyX(box.left), transform.applyX(box.right), this.view.width);
      const [top, bottom] = cut(transform.applyY(box.top), transform.applyY(box.bottom), this.view.height);
      for (const corner of [
        [right, top],
        [left, bottom],
      ] as const) {
        context.beginPath();
        context.moveTo(left, top);
        context.lineTo(corner[0], corner[1]);
        context.lineTo(right, bottom);
        context.stroke();
      }
    }
    context.setLineDash([]);
  }

  /** Each is a path of its own: without a GPU, one path that spans the screen is many times slower. */
  private arrows(edges: Edge[], stroke: string, width: number): void {
    const { context, zoom } = this;
    const [across, down, head] = [(NODE.width / 2) * zoom, (NODE.height / 2) * zoom, (5 + width) * zoom];
    context.strokeStyle = context.fillStyle = stroke;
    context.lineWidth = width * Math.max(1, zoom);
    for (const { from, to, partial } of edges) {
      let [x0, y0, x1, y1] = [this.x(from), this.y(from), this.x(to), this.y(to)];
      const [forward, downward] = x0 === x1 ? [0, Math.sign(y1 - y0)] : [1, 0];
      // Messages up and down one column pass each other.
      const aside = (downward * across) / 3;
      [x0, y0] = [x0 + forward * across + aside, y0 + downward * down];
      [x1, y1] = [x1 - forward * across + aside, y1 - downward * down];
      const [neckX, neckY] = [x1 - forward * head, y1 - downward * head];
      context.beginPath();
      if (y0 === y1 || x0 === x1) {
        context.moveTo(Math.max(x0, -1), y0);
        context.lineTo(Math.min(neckX, this.view.width + 1), neckY);
      } else {
        const bend = Math.min(Math.max((x1 - x0) / 2, across / 3), 2 * across);
        context.moveTo(x0, y0);
        context.bezierCurveTo(x0 + bend, y0, neckX - bend, y1, neckX, neckY);
      }
      if (partial) context.setLineDash([DASH, DASH]);
      context.stroke();
      if (partial) context.setLineDash([]);
      if (zoom < DETAIL.shapes) continue;
      context.beginPath();
      context.moveTo(x1, y1);
      for (const side of [-0.55, 0.55]) context.lineTo(neckX + side * downward * head, neckY + side * forward * head);
      context.fill();
    }
  }

  private shape(node: number, room: number): void {
    const [width, height] = [NODE.width * this.zoom + 2 * room, NODE.height * this.zoom + 2 * room];
    this.context.beginPath();
    this.context.roundRect(this.x(node) - width / 2, this.y(node) - height / 2, width, height, 5 * this.zoom + room);
  }

  private boxes(nodes: number[], fill: string): void {
    const { context, zoom } = this;
    const [width, height] = [Math.round(NODE.width * zoom) || 1, Math.round(NODE.height * zoom) || 1];
    context.fillStyle = fill;
    for (const node of nodes) {
      if (zoom < DETAIL.shapes) {
        context.fillRect(Math.round(this.x(node) - width / 2), Math.round(this.y(node) - height / 2), width, height);
      } else {
        this.shape(node, 0);
        context.fill();
      }
    }
  }

  private rings(nodes: number[], stroke: string, room: number, width = 2): void {
    this.context.strokeStyle = stroke;
    this.context.lineWidth = width;
    for (const node of nodes.length > 1 && this.zoom < DETAIL.shapes ? [] : nodes) {
      this.shape(node, room);
      this.context.stroke();
    }
  }

  private nodes(nodes: number[], isDim: boolean): void {
    const {
      context,
      palette,
      scene: { graph },
    } = this;
    palette.fills.forEach((fill, kind) =>
      this.boxes(
        nodes.filter((node) => graph.kind(node) === kind),
        fill,
      ),
    );
    if (this.zoom < DETAIL.text) return;
    this.rings(nodes, palette.outline, -0.5, 1);
    if (isDim) context.globalAlpha = 2 * DIMMED;
    context.setLineDash([3, 3]);
    this.rings(
      nodes.filter((node) => graph.unfinished.has(node)),
      palette.selection,
      0,
      1.5,
    );
    context.setLineDash([]);
    const ink = (node: number) => (isDim ? palette.selection : item(palette.inks, graph.kind(node)));
    const hasSecond = this.zoom >= DETAIL.secondLine;
    const lift = (node: number) => (hasSecond && this.secondLine(node) ? -5.5 : 0.5);
    this.texts(nodes, '600', hasSecond ? 11 : 13, ink, (node) => graph.label(node).task, lift);
    const often = (node: number) => graph.optional.get(node) ?? '';
    this.texts(
      nodes.filter(often),
      '400',
      9.5,
      () => palette.loop,
      often,
      () => NODE.height / 2 + 7,
    );
    if (hasSecond)
      this.texts(
        nodes,
        '400',
        9.5,
        ink,
        (node) => this.secondLine(node),
        () => 7,
      );
  }

  private secondLine(node: number): string {
    const { graph } = this.scene;
    const loop = graph.loops.get(node);
    if (graph.unfinished.has(node)) return 'unfinished';
    return loop ? loopCount(loop) : (graph.label(node).call ?? '');
  }

  private texts(
    nodes: number[],
    weight: string,
    size: number,
    ink: (node: number) => string,
    textOf: (node: number) => string,
    lift: (node: number) => number,
  ): void {
    const { context, zoom } = this;
    context.font = `${weight} ${size * zoom}px ${this.palette.font}`;
    context.textAlign = 'center';
    context.textBaseline = 'middle';
    for (const node of nodes) {
      context.fillStyle = ink(node);
      context.fillText(
        this.fit(textOf(node), size),
        this.x(node),
        this.y(node) + lift(node) * zoom,
        (NODE.width - 10) * zoom,
      );
    }
  }

  /** A little more than fits, since `fillText` squeezes it. */
  private fit(whole: string, size: number): string {
    const key = `${size} ${whole}`;
    let text = fitted.get(key);
    if (text === undefined) {
      const share = (1.15 * NODE.width * this.zoom) / this.context.measureText(whole).width;
      text = share >= 1 ? whole : `${whole.slice(0, Math.floor(whole.length * share) - 1)}…`;
      fitted.set(key, text);
    }
    return text;
  }
}

/** Gives the canvas a pixel for each of the screen's. */
export function contextOf(canvas: HTMLCanvasElement, width: number, height: number): CanvasRenderingContext2D | null {
  const [across, down] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  const context = canvas.getContext('2d', { alpha: false });
  context?.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  return context;
}

export function paint(canvas: HTMLCanvasElement, picture: Picture, view: View): void {
  const context = contextOf(canvas, view.width, view.height);
  if (context) new Painter(context, picture, view).paint();
}
