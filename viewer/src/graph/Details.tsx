// All that is known of the selected node.
import type { ComponentChildren } from 'preact';
import type { Loop, Query } from '../api';
import { useLoaded } from '../loading';
import { link, type Place } from '../place';
import { bytes, count, counted, time } from '../units';
import { loopName } from './captions';
import { EDGE_KINDS, item, type Edge, type Graph } from './graph';
import { KINDS } from './kinds';
import { plain, type NodeRecord } from './record';
import { Slices } from './Slices';

const MAX_LINKS = 200;
/** Keys of a record that have a place of their own. */
const SHOWN_ELSEWHERE = /^(id|lane_id|task_type|notify|notify_role|ccu_trace|commtrace)$|_slices?$|_groups$|^loop_/;

type Fact = [name: string, value: ComponentChildren];

interface Props {
  graph: Graph;
  node: number;
  edges: Edge[];
  query: Query;
  placeOf: (node: number) => Place;
}

function Facts({ title, facts }: { title?: string; facts: Fact[] }) {
  const known = facts.filter(([, value]) => value !== undefined && value !== null);
  if (known.length === 0) return null;
  return (
    <section aria-label={title}>
      {title && <h3>{title}</h3>}
      <dl class="facts">
        {known.flatMap(([name, value]) => [<dt key={name}>{name}</dt>, <dd key={`${name} is`}>{value}</dd>])}
      </dl>
    </section>
  );
}

function entries(map: unknown): Fact[] {
  if (typeof map !== 'object' || map === null) return [];
  return Object.entries(map)
    .filter(([key]) => !SHOWN_ELSEWHERE.test(key))
    .map(([key, value]) => [key, plain(value)]);
}

/** An inner loop is entered again and again, and only the ends of its first and its last run are known. */
function measures(own: NonNullable<NodeRecord['commtrace']>, isInnerLoop: boolean): Fact[] {
  const { runs } = own;
  const each = (least: number, most: number, format: typeof time) =>
    least === most ? format(most) : `${format(least)} to ${format(most)}`;
  const exact = (nanos: number) => `${(nanos / 1e9).toFixed(6)} s`;
  const [isOpen, repeats] = [own.state === 'unfinished', runs !== undefined || isInnerLoop];
  const duration = runs
    ? `${time(runs.time_ns)}; each ${each(runs.min_time_ns, runs.max_time_ns, time)}`
    : (isOpen ? 'at least ' : '') + time(own.end_ns - own.begin_ns);
  const size =
    runs && own.bytes ? `${bytes(own.bytes)}; each ${each(runs.min_bytes, runs.max_bytes, bytes)}` : count(own.bytes);
  // A call's bytes are on the tasks that move them. On any other, a zero would not mean an empty message.
  const hasSize = own.bytes > 0 || (own.peer !== undefined && own.state === undefined);
  return [
    ['Called from', own.callers],
    ['Within', own.within],
    ['State', own.state],
    ['Runs', runs && count(runs.count)],
    [repeats ? 'First begins' : 'Begins', exact(own.begin_ns)],
    ['Last ends', repeats ? exact(own.end_ns) : undefined],
    ['Time', isInnerLoop ? undefined : duration],
    ['Bytes', hasSize ? size : undefined],
    ['Peer', own.peer === undefined ? undefined : `rank ${own.peer}`],
    ['Tag', own.tag],
    ['Reduction', own.reduction],
    ['Failed polls', own.failed_polls && count(own.failed_polls)],
    ['Missing calls', own.missing_calls && count(own.missing_calls)],
  ];
}

export function Details({ graph, node, edges, query, placeOf }: Props) {
  const raw = useLoaded('node', { ...query, stamp: graph.columns.stamp, node: String(node) });
  const record = raw.value === undefined ? undefined : (JSON.parse(raw.value) as NodeRecord);
  const [label, lane, chain] = [graph.label(node), graph.location(node), graph.loopChain(node)];
  const isInnerLoop = chain.length > 1 && (node === chain[0]?.start || node === chain[0]?.end);

  const to = (other: number, text = `${graph.label(other).task} ${graph.name(other)}`) => (
    <a href={link(placeOf(other))}>{text}</a>
  );
  const relatives = (title: string, others: [number, string][]) =>
    others.length > 0 && (
      <section aria-label={title}>
        <h3>{title}</h3>
        <ul class="relatives">
          {others.slice(0, MAX_LINKS).map(([other, how], index) => (
            <li key={index}>
              {to(other)}{' '}
              <span class="faint">
                rank {graph.location(other).rank}, {how}
              </span>
            </li>
          ))}
          {others.length > MAX_LINKS && <li class="faint">and {count(others.length - MAX_LINKS)} more</li>}
        </ul>
      </section>
    );
  const linked = (near: 'from' | 'to', far: 'from' | 'to', when: string): [number, string][] => [
    ...edges
      .filter((edge) => edge[near] === node)
      .map((edge): [number, string] => [edge[far], item(EDGE_KINDS, edge.kind)]),
    ...graph.columns.carried
      .map(([from, target, distance]) => ({ from, to: target, distance }))
      .filter((it) => it[near] === node)
      .map((it): [number, string] => [
        it[far],
        it.distance > 0 ? `${counted(it.distance, 'iteration')} ${when}` : `${when} run`,
      ]),
  ];
  const loopFacts = ({ start, end, count: runs, instructions: [first, last] }: Loop): Fact[] => [
    ['Count', runs === null ? undefined : count(runs)],
    ['Range', first === null || last === null ? undefined : `I${first}-${last}`],
    ['Start', to(start)],
    ['End', to(end)],
    ['Nesting', chain.flatMap((loop, index) => [index > 0 && ' in ', to(loop.start, loopName(loop))])],
  ];

  return (
    <div class="details" role="region" aria-label="Node details">
      <header>
        <span class="swatch" style={{ background: `var(--fill-${item(KINDS, graph.kind(node))})` }} />
        <h2>{label.task}</h2>
        <a class="close" aria-label="Close the details" href={link({ node: undefined })}>
          ×
        </a>
      </header>
      <Facts
        facts={[
          ['Id', graph.name(node)],
          ['Rank', lane.rank],
          ['Stream', lane.stream],
          ['Queue', lane.queue],
          ['Call', label.call],
          ['Source line', label.site && <code title={record?.commtrace?.file}>{label.site}</code>],
          ...(record?.commtrace ? measures(record.commtrace, isInnerLoop) : []),
        ]}
      />
      {raw.error !== undefined && (
        <p class="fault" role="alert">
          Cannot show the rest: {raw.error}
        </p>
      )}
      {record && <Slices record={record} />}
      {chain[0] && <Facts title="Loop" facts={loopFacts(chain[0])} />}
      {relatives('Parents', linked('to', 'from', 'earlier'))}
      {relatives('Children', linked('from', 'to', 'later'))}
      {record && (
        <>
          <Facts
            title="Notify"
            facts={[
              ['role', record.notify_role === undefined ? undefined : plain(record.notify_role)],
              ...entries(record.notify),
            ]}
          />
          <Facts title="Task" facts={entries(record)} />
          {!record.commtrace && <Facts title="CCU trace" facts={entries(record.ccu_trace)} />}
          <details>
            <summary>Raw JSON</summary>
            <pre>{raw.value}</pre>
          </details>
        </>
      )}
    </div>
  );
}
