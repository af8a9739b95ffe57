// All that is known of the selected node.
import type { ComponentChildren } from 'preact';
import type { Loop, Query } from '../api';
import { useLoaded } from '../loading';
import { link, type Place } from '../place';
import { bytes, count, counted, time } from '../units';
import { loopName } from './captions';
import { EDGE_KINDS, item, loopCount, type Edge, type Graph } from './graph';
import { KINDS } from './kinds';
import { IterationForm } from './Loops';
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
  canOpenLoop: boolean;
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

/** An inner loop is entered again and again, so the time between its node's ends is not its own. */
function measures(own: NonNullable<NodeRecord['commtrace']>, isInnerLoop: boolean, isCollective: boolean): Fact[] {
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
  const hasSize = own.bytes > 0 || (!isCollective && own.peer !== undefined && own.state === undefined);
  return [
    ['Called from', own.callers],
    ['Within', own.within],
    ['State', own.state],
    ['Runs', runs && count(runs.count)],
    [repeats ? 'First begins' : 'Begins', exact(own.begin_ns)],
    ['Last ends', repeats ? exact(own.end_ns) : undefined],
    ['Time', isInnerLoop ? undefined : duration],
    ['Bytes', hasSize ? size : undefined],
    [isCollective ? 'Root' : 'Peer', own.peer === undefined ? undefined : `rank ${own.peer}`],
    ['Tag', own.tag],
    ['Reduction', own.reduction],
    ['Failed polls', own.failed_polls && count(own.failed_polls)],
    ['Missing calls', own.missing_calls && count(own.missing_calls)],
  ];
}

export function Details({ graph, node, edges, query, canOpenLoop, placeOf }: Props) {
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
      .map(({ [far]: other, kind, partial }): [number, string] => [
        other,
        item(EDGE_KINDS, kind) + (partial ? `, in ${count(partial[0])} of ${counted(partial[1], 'run')}` : ''),
      ]),
    ...graph.carried
      .filter((it) => it[near] === node)
      .map((it): [number, string] => [
        it[far],
        it.distance > 0 ? `${counted(it.distance, 'iteration')} ${when}` : 'not drawn',
      ]),
  ];
  const loopFacts = ({ start, end, totals, instructions: [first, last] }: Loop): Fact[] => [
    ['Count', chain[0] && (loopCount(chain[0]).slice(2) || undefined)],
    ['Entered', totals && totals.entries > 1 ? counted(totals.entries, 'time') : undefined],
    ['Iterations', totals && totals.entries > 1 ? count(totals.iterations) : undefined],
    ['Time in it', totals && time(totals.time_ns)],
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
          ['Runs in', graph.optional.has(node) ? `${graph.optional.get(node)} iterations` : undefined],
          ...(record?.commtrace
            ? measures(record.commtrace, isInnerLoop, KINDS[graph.kind(node)] === 'collective')
            : []),
        ]}
      />
      {raw.error !== undefined && (
        <p class="fault" role="alert">
          Cannot show the rest: {raw.error}
        </p>
      )}
      {record && <Slices record={record} />}
      {chain[0] && <Facts title="Loop" facts={loopFacts(chain[0])} />}
      {chain[0]?.totals && canOpenLoop && (
        <IterationForm start={chain[0].start} iterations={chain[0].totals.iterations} />
      )}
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
