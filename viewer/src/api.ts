// The server's routes, and the JSON that `analyzer/src/export/page` makes for them.

import { keepPlace } from './bookmark';

const UNAUTHORIZED = 401;

export interface Listing {
  names: string[];
  searched: string[];
}

export interface Host {
  name: string | null;
  ranks: number[];
}

export type Outcome = 'finished' | 'running' | 'hung' | 'killed' | 'failed';

export interface JobRow {
  path: string;
  user: string;
  program: string;
  job: string | null;
  step: string | null;
  array_job: string | null;
  array_task: string | null;
  attempt: number;
  start_unix_ns: number;
  end_unix_ns: number;
  duration_ns: number;
  ranks: number;
  outcome: Outcome;
  efficiency: number | null;
  lost_core_hours: number;
  verdict: string;
  trace_bytes: number;
}

export interface About {
  is_trace: boolean;
  ranks: number;
  hosts: Host[];
  duration_ns: number | null;
  operator: string;
  outcome: Outcome | null;
  is_live: boolean;
  is_whole: boolean;
  is_checked_in_part: boolean;
  attempt: number;
  attempts: number;
  layers: string[];
}

export interface Finding {
  severity: 'error' | 'warning' | 'slow' | 'hint';
  kind: string;
  message: string;
  ranks: number[];
  sites: string[];
  nodes: string[];
  time_ns: number | null;
}

export interface RankTime {
  rank: number;
  computing_ns: number;
  transfer_ns: number;
  waiting_ns: number;
}

export interface SizeClass {
  min_bytes: number;
  max_bytes: number;
  count: number;
  bytes: number;
}

export interface Traffic {
  layer: string;
  cells: [from: number, to: number, count: number, bytes: number][];
  sizes: SizeClass[];
  access_sizes: SizeClass[];
  accesses: number;
}

export interface ProtocolRange {
  layer: string;
  protocol: string;
  multi_fragment: boolean;
  transport: string;
  count: number;
  from_bytes: number;
  to_bytes: number | null;
  from_setting: string | null;
}

export interface RootCause {
  rank: number;
  site: string;
  function: string;
  caller: string | null;
  activity: string;
  cost_ns: number;
  inside_call: boolean;
}

/** It stands before the rows beneath it, whose figures it includes. */
export interface TreeRow {
  depth: number;
  name: string;
  full_name: string;
  called_at: string | null;
  calls: number;
  time_ns: number;
  waiting_ns: number;
  cost_ns: number;
}

export interface Steps {
  count: number;
  site: string;
  median_ns: number;
  slowest: { step: number; time_ns: number; late_rank: number | null }[];
  patterns: { kind: string; message: string }[];
}

export type Measure = 'waiting' | 'delay' | 'computing';

export interface Calls {
  calls: [row: number, beginNs: number, endNs: number, place: number][];
  waits: [row: number, beginNs: number, endNs: number, cause: number][];
  messages: [row: number, beginNs: number, endNs: number, sender: number, bytes: number][];
  places: Record<number, [site: string, name: string]>;
}

/** One picture of the time view. Its times count from `begin_ns`. */
export interface Frame {
  begin_ns: number;
  length_ns: number;
  is_by_steps: boolean;
  has_steps: boolean;
  measure: Measure;
  columns: {
    begin_ns: number;
    end_ns: number;
    steps: { first: number; count: number; sum_ns: number; slowest: number; slowest_ns: number } | null;
  }[];
  rows: [ranks: [first: number, last: number], letters: string][];
  /** What the highest letter stands for. */
  most: number;
  calls: Calls | null;
  summary: {
    split: Omit<RankTime, 'rank'>;
    late_ranks: [rank: number, costNs: number][];
    sites: { site: string; function: string; time_ns: number; waiting_ns: number; cost_ns: number }[] | null;
  };
}

export interface Gain {
  kind: 'root_cause' | 'balance' | 'ideal_network';
  rank: number | null;
  site: string | null;
  function: string | null;
  predicted_ns: number;
}

export interface Prediction {
  measured_ns: number;
  replayed_ns: number;
  gains: Gain[];
  latency_tolerance: { slowdown: number; added_ns: number | null }[];
  latency_curve: { added_ns: number; predicted_ns: number }[];
  doubts: string[];
}

export interface Summary {
  program: string;
  runtime: string;
  ranks: number;
  hosts: number;
  duration_ns: number;
  calls: number;
  complete: boolean;
  outcome: Outcome;
  attempt: number;
  attempts: number;
  verdict: string;
  healthy: boolean;
  efficiency: {
    parallel: number;
    load_balance: number;
    communication: number;
    serialisation: number | null;
    transfer: number | null;
  } | null;
  findings: Finding[];
  steps: Steps | null;
  /** For each of the slowest steps. */
  step_causes: string[];
  /** Only a page without a server has these two here. */
  time: Frame | null;
  prediction: Prediction | null;
  waiting_ns: number;
  root_causes: RootCause[];
  call_tree: TreeRow[];
  sites: { site: string; function: string; calls: number; bytes: number; time_ns: number; waiting_ns: number }[];
  regions: { name: string; count: number; time_ns: number; calls: number; communication_ns: number }[];
  ranks_per_column: number;
  columns: RankTime[];
  ranks_per_cell: number;
  traffic: Traffic[];
  protocols: ProtocolRange[];
  notes: string[];
}

export interface GraphLocation {
  rank: number;
  stream: string;
  queue: string;
  title: string | null;
  order: [number, number, number];
}

export interface Label {
  task: string;
  call: string | null;
  site: string | null;
  within: string | null;
}

export interface Loop {
  start: number;
  end: number;
  /** The most iterations, and the fewest if they vary. */
  count: number | null;
  least: number | null;
  /** Over all the times that it was entered. */
  totals: { entries: number; iterations: number; time_ns: number; is_main: boolean } | null;
  instructions: [number | null, number | null];
}

/** A call that ranks outside the graph make. */
export interface Caller {
  call: string;
  site: string;
  first_rank: number;
  ranks: number;
}

/** Lists named in the singular have an item for each node. */
export interface Columns {
  stamp: string;
  lanes: GraphLocation[];
  labels: Label[];
  lane: number[];
  column: number[];
  label: number[];
  begin_ns: number[];
  in_loop: number[];
  unfinished: number[];
  notifies: [number, string][];
  names: [number, string][];
  aliases: [number, string][];
  loops: Loop[];
  edges: number[];
  partial: [edge: number, runs: number, of: number][];
  optional: [node: number, iterations: number, of: number][];
  carried: [from: number, to: number, distance: number][];
  elsewhere: Caller[];
  cut_at_ns: number | null;
  notes: string[];
}

export interface Routes {
  list: Listing;
  jobs: { jobs: JobRow[]; late_hosts: { host: string; message: string }[] };
  about: About;
  findings: Finding[];
  summary: Summary;
  /** It fails unless the job has this time window. */
  window: true;
  time: Frame;
  prediction: Prediction;
  graph: Columns;
  /** A node's record as JSON text, in which no large integer is rounded. */
  node: string;
  path: number[];
}

export type Query = Record<string, string | undefined>;

export function encode(query: Query): string {
  const given = Object.entries(query).filter((entry): entry is [string, string] => entry[1] !== undefined);
  return new URLSearchParams(given).toString();
}

/** It fails with a sentence for the user. */
export async function request(route: keyof Routes | 'perfetto', query: Query, signal?: AbortSignal): Promise<Response> {
  const token = new URLSearchParams(location.search).get('token') ?? undefined;
  const response = await fetch(`api/${route}?${encode({ ...query, token })}`, { signal }).catch(() => {
    throw new Error(
      'The server does not answer. See that commtrace view, and the SSH tunnel if there is one, still run.',
    );
  });
  if (response.status === UNAUTHORIZED) keepPlace();
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export async function get<R extends keyof Routes>(route: R, query: Query, signal?: AbortSignal): Promise<Routes[R]> {
  return (await (await request(route, query, signal)).json()) as Routes[R];
}

export function reason(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
