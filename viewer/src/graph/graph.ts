// A graph as the server sent it, with what is needed to walk it. A node is its position in the columns.
import type { Columns, Finding, Label, GraphLocation, Loop } from '../api';
import type { Place } from '../place';
import { count } from '../units';
import { kindOf, KINDS } from './kinds';

/** In the order of the server's numbers. */
export const EDGE_KINDS = ['lane order', 'notify', 'dependency'] as const;

export interface Edge {
  from: number;
  to: number;
  kind: number;
  /** In how many runs it holds, if not in all. */
  partial?: [runs: number, of: number];
}

/** For an index that is known to be in range. */
export function item<T>(list: ArrayLike<T>, index: number): T {
  return list[index] as T;
}

export function loopCount({ count: most, least }: Loop): string {
  if (most === null) return '';
  return least === null || least === most ? `× ${count(most)}` : `× ${count(least)} to ${count(most)}`;
}

export class Graph {
  readonly size: number;
  readonly edges: Edge[] = [];
  /** By their start. */
  readonly loops: Map<number, Loop>;
  /** They are not drawn. */
  readonly carried: { from: number; to: number; distance: number }[];
  /** Of the calls and loops that some iterations leave out, in how many they run. */
  readonly optional: Map<number, string>;
  readonly unfinished: Set<number>;
  readonly notifies: Map<number, string>;
  private readonly names: Map<number, string>;
  private readonly named: Map<string, number>;
  private readonly kindsOfLabels: number[];

  constructor(readonly columns: Columns) {
    const { edges } = columns;
    this.size = columns.lane.length;
    for (let at = 0; at < edges.length; at += 3) {
      this.edges.push({ from: item(edges, at), to: item(edges, at + 1), kind: item(edges, at + 2) });
    }
    for (const [edge, runs, of] of columns.partial) item(this.edges, edge).partial = [runs, of];
    this.carried = columns.carried.map(([from, to, distance]) => ({ from, to, distance }));
    this.optional = new Map(columns.optional.map(([node, ran, of]) => [node, `${count(ran)} of ${count(of)}`]));
    this.loops = new Map(columns.loops.map((loop) => [loop.start, loop]));
    this.unfinished = new Set(columns.unfinished);
    this.notifies = new Map(columns.notifies);
    this.names = new Map(columns.names);
    this.named = new Map(columns.names.map(([node, name]) => [name, node]));
    this.kindsOfLabels = columns.labels.map((label) => KINDS.indexOf(kindOf(label.task)));
  }

  name(node: number): string {
    return this.names.get(node) ?? String(node);
  }

  /** What selects a node and centres it. Without a node it changes nothing. */
  placeOf(node: number | undefined): Place {
    return node === undefined ? {} : { node: this.name(node), at: undefined };
  }

  find(name: string): number | undefined {
    const node = this.named.get(name) ?? Number(name);
    return Number.isInteger(node) && node >= 0 && node < this.size && this.name(node) === name ? node : undefined;
  }

  label(node: number): Label {
    return item(this.columns.labels, item(this.columns.label, node));
  }

  /** A position in `KINDS`. */
  kind(node: number): number {
    return item(this.kindsOfLabels, item(this.columns.label, node));
  }

  location(node: number): GraphLocation {
    return item(this.columns.lanes, item(this.columns.lane, node));
  }

  /** The innermost loop around it. That of a loop's start is the next one out, and that of its end is its own. */
  loopAround(node: number): Loop | undefined {
    return this.loops.get(item(this.columns.in_loop, node));
  }

  /** From the inside out, with the one that it starts. */
  loopChain(node: number): Loop[] {
    const chain: Loop[] = [];
    for (let loop = this.loops.get(node) ?? this.loopAround(node); loop; loop = this.loopAround(loop.start))
      chain.push(loop);
    return chain;
  }

  edgesAt(node: number): Edge[] {
    return this.edges.filter((edge) => edge.from === node || edge.to === node);
  }

  /** From left to right. */
  where(isWanted: (node: number) => boolean): number[] {
    const { column, lane } = this.columns;
    const nodes: number[] = [];
    for (let node = 0; node < this.size; node++) if (isWanted(node)) nodes.push(node);
    return nodes.sort((a, b) => item(column, a) - item(column, b) || item(lane, a) - item(lane, b));
  }

  /** The culprits' come first. Of a hang, only the calls that never returned are meant. */
  nodesOf(finding: Finding): number[] {
    if (finding.nodes.length > 0) return finding.nodes.flatMap((name) => this.find(name) ?? []);
    const sites = new Set<string | null>(finding.sites);
    const order = new Map(finding.ranks.map((rank, index) => [rank, index]));
    const nodes = this.where(
      (node) => sites.has(this.label(node).site) && (order.size === 0 || order.has(this.location(node).rank)),
    );
    const stuck = finding.severity === 'error' ? nodes.filter((node) => this.unfinished.has(node)) : [];
    const blame = (node: number) => order.get(this.location(node).rank) ?? 0;
    return (stuck.length > 0 ? stuck : nodes).sort((a, b) => blame(a) - blame(b));
  }
}
