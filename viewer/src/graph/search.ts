// Which nodes a search finds. Case never matters. An id or a type is matched whole, a function or a line in part.
import type { Caller } from '../api';
import { item, type Graph } from './graph';

export const FIELDS = {
  any: 'Any field',
  taskId: 'taskId',
  taskType: 'taskType',
  notifyId: 'notifyId',
  function: 'Function',
  line: 'Source line',
};
type Field = keyof typeof FIELDS;

export class Search {
  private readonly text: string;
  readonly field: Field;

  constructor(text = '', field = 'any') {
    this.text = text.trim().toLowerCase();
    this.field = Object.hasOwn(FIELDS, field) ? (field as Field) : 'any';
  }

  get isEmpty(): boolean {
    return this.text === '';
  }

  private looksAt(field: Field): boolean {
    return !this.isEmpty && (this.field === field || this.field === 'any');
  }

  private equals(field: Field, value: string | undefined): boolean {
    return this.looksAt(field) && value?.toLowerCase() === this.text;
  }

  findsCall({ call, site, within }: { call: string | null; site: string | null; within?: string | null }): boolean {
    // With no field chosen a number is an id, and not part of a line.
    if (this.field === 'any' && /^\d+$/.test(this.text)) return false;
    // `app.c:1` is not `app.c:12`, and a path may come before a file's name.
    const isLine = (it: string) =>
      /:\d+$/.test(this.text) ? it.endsWith(this.text) || this.text.endsWith(`/${it}`) : it.includes(this.text);
    return Boolean(
      (this.looksAt('function') && [call, within].some((it) => it?.toLowerCase().includes(this.text))) ||
      (this.looksAt('line') && site && isLine(site.toLowerCase())),
    );
  }

  hits(graph: Graph): number[] {
    if (this.isEmpty) return [];
    const { labels, label, aliases } = graph.columns;
    const isFound = labels.map((it) => this.equals('taskType', it.task) || this.findsCall(it));
    const aliased = new Set(aliases.filter(([, alias]) => this.equals('taskId', alias)).map(([node]) => node));
    return graph.where(
      (node) =>
        item(isFound, item(label, node)) ||
        aliased.has(node) ||
        this.equals('taskId', graph.name(node)) ||
        this.equals('notifyId', graph.notifies.get(node)),
    );
  }

  /** The lowest rank outside the graph that makes a call which this finds. */
  elsewhere(graph: Graph): Caller | undefined {
    return graph.columns.elsewhere
      .filter((caller) => this.findsCall(caller))
      .sort((a, b) => a.first_rank - b.first_rank)[0];
  }
}
