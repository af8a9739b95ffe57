// Where the chosen ranks' nodes, edges and loops lie, in pixels at 100%, and which of them are in a rectangle.
import type { GraphLocation, Loop } from '../api';
import { item, type Edge, type Graph } from './graph';
import { firstNot, Spans, type Span } from './spans';

export const CELL = { width: 128, height: 46 };
export const NODE = { width: 92, height: 30 };
/** Above each rank, where its loops' capsules go. */
export const RANK_GAP = 26;
const MARGIN = 12;

export interface Rect {
  left: number;
  top: number;
  right: number;
  bottom: number;
}

export interface Row {
  lane: GraphLocation;
  /** Of its nodes' centres. */
  y: number;
  opensRank: boolean;
  /** Ranks are shaded in turn. */
  isShaded: boolean;
  /** From left to right. */
  nodes: number[];
}

/** In columns and rows. */
interface Extent extends Rect {
  loop: Loop;
  /** How many loops lie one within another inside it. */
  levels: number;
}

export interface Box extends Rect {
  loop: Loop;
}

export class Scene {
  readonly rows: Row[] = [];
  readonly width: number;
  readonly height: number;
  /** By node; -1 if it is not shown. */
  private readonly rowOf: Int32Array;
  /** By node. Columns that only other ranks use are left out. */
  private readonly columnOf: Int32Array;
  private readonly edges: Spans<Edge & Span>;
  private readonly loops: Spans<Extent>;

  constructor(
    readonly graph: Graph,
    ranks: number[],
  ) {
    const { lanes, lane, column } = graph.columns;
    const chosen = new Set(ranks);
    const shown = lanes.filter((it) => chosen.has(it.rank));
    shown.sort((a, b) => a.order[0] - b.order[0] || a.order[1] - b.order[1] || a.order[2] - b.order[2]);
    for (const it of shown) {
      const above = this.rows.at(-1);
      const opensRank = above?.lane.rank !== it.rank;
      const y = (above?.y ?? -CELL.height / 2) + CELL.height + (opensRank ? RANK_GAP : 0);
      this.rows.push({ lane: it, y, opensRank, isShaded: (above?.isShaded ?? true) !== opensRank, nodes: [] });
    }
    const places = new Map(shown.map((it, row) => [it, row]));
    const rowsOfLanes = lanes.map((it) => places.get(it) ?? -1);
    this.rowOf = Int32Array.from(lane, (it) => item(rowsOfLanes, it));
    this.columnOf = new Int32Array(graph.size);
    let [columns, last] = [0, -1];
    for (const node of graph.where((it) => this.has(it))) {
      if (item(column, node) !== last) [columns, last] = [columns + 1, item(column, node)];
      this.columnOf[node] = columns - 1;
      item(this.rows, this.row(node)).nodes.push(node);
    }
    this.width = columns * CELL.width + 2 * MARGIN;
    this.height = (this.rows.at(-1)?.y ?? 0) + CELL.height;
    const edges = graph.edges.filter((edge) => this.has(edge.from) && this.has(edge.to));
    this.edges = new Spans(
      edges.map(({ from, to, kind, partial }) => ({
        from,
        to,
        kind,
        partial,
        left: this.column(from),
        right: this.column(to),
      })),
    );
    this.loops = new Spans(this.extentsOfLoops());
  }

  private extentsOfLoops(): Iterable<Extent> {
    const extents = new Map<Loop, Extent>();
    for (const node of this.rows.flatMap((row) => row.nodes)) {
      const [column, row] = [this.column(node), this.row(node)];
      this.graph.loopChain(node).forEach((loop, levels) => {
        const known = extents.get(loop) ?? { loop, levels, left: column, right: column, top: row, bottom: row };
        known.left = Math.min(known.left, column);
        known.right = Math.max(known.right, column);
        known.bottom = row;
        known.levels = Math.max(known.levels, levels);
        extents.set(loop, known);
      });
    }
    return extents.values();
  }

  has(node: number): boolean {
    return this.row(node) >= 0;
  }

  row(node: number): number {
    return item(this.rowOf, node);
  }

  private column(node: number): number {
    return item(this.columnOf, node);
  }

  private xOfColumn(column: number): number {
    return MARGIN + (column + 0.5) * CELL.width;
  }

  private columnAt(x: number): number {
    return Math.floor((x - MARGIN) / CELL.width);
  }

  x(node: number): number {
    return this.xOfColumn(this.column(node));
  }

  y(node: number): number {
    return item(this.rows, this.row(node)).y;
  }

  rowsIn({ top, bottom }: Rect): Row[] {
    const from = (y: number) => firstNot(this.rows.length, (index) => item(this.rows, index).y < y);
    return this.rows.slice(from(top - CELL.height), from(bottom + CELL.height + RANK_GAP));
  }

  private placeIn({ nodes }: Row, column: number): number {
    return firstNot(nodes.length, (index) => this.column(item(nodes, index)) < column);
  }

  nodesIn(rect: Rect): number[] {
    const [first, last] = [this.columnAt(rect.left), this.columnAt(rect.right)];
    return this.rowsIn(rect).flatMap((row) => row.nodes.slice(this.placeIn(row, first), this.placeIn(row, last + 1)));
  }

  edgesIn({ left, top, right, bottom }: Rect): Edge[] {
    return this.edges.within(this.columnAt(left), this.columnAt(right)).filter(({ from, to }) => {
      const [one, other] = [this.y(from), this.y(to)];
      return Math.max(one, other) >= top && Math.min(one, other) <= bottom;
    });
  }

  /** An outer one comes before those inside it. */
  boxesIn(rect: Rect): Box[] {
    const extents = this.loops.within(this.columnAt(rect.left), this.columnAt(rect.right));
    const boxes = extents
      .sort((a, b) => a.left - b.left)
      .map(({ loop, levels, left, top, right, bottom }) => {
        const room = 5 + 3 * Math.min(levels, 3);
        const [across, down] = [NODE.width / 2 + room, NODE.height / 2 + room];
        const [first, last] = [item(this.rows, top).y, item(this.rows, bottom).y];
        return {
          loop,
          left: this.xOfColumn(left) - across,
          right: this.xOfColumn(right) + across,
          top: first - down - 6,
          bottom: last + down,
        };
      });
    return boxes.filter((box) => box.bottom >= rect.top && box.top <= rect.bottom);
  }

  nodeAt(x: number, y: number): number | undefined {
    const near = this.nodesIn({ left: x, right: x, top: y, bottom: y });
    return near.find(
      (node) => Math.abs(this.x(node) - x) <= NODE.width / 2 && Math.abs(this.y(node) - y) <= NODE.height / 2,
    );
  }

  /** The next one along its lane, or the nearest in the next lane up or down that has any. */
  neighbour(node: number, right: number, down: number): number | undefined {
    let index = this.row(node) + down;
    while (this.rows[index]?.nodes.length === 0) index += down;
    const row = this.rows[index];
    if (!row) return undefined;
    const place = this.placeIn(row, this.column(node));
    if (down === 0) return row.nodes[place + right];
    const distance = (other: number) => Math.abs(this.column(other) - this.column(node));
    return row.nodes.slice(Math.max(0, place - 1), place + 1).sort((a, b) => distance(a) - distance(b))[0];
  }
}
