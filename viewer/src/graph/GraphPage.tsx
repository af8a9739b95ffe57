// The task graph: its tools, its picture, and the panel beside it.
import { useMemo, useRef } from 'preact/hooks';
import type { Finding } from '../api';
import { Findings } from '../Findings';
import { Notice, Pending, useLoaded, type Loaded } from '../loading';
import { adjust, go, link, OTHER_GRAPH, type Place } from '../place';
import { graphQuery, placeOfFinding, subjectQuery, withRanks, type Subject } from '../subject';
import type { Theme } from '../theme';
import { count, counted, time } from '../units';
import { Details } from './Details';
import { EDGE_KINDS, Graph } from './graph';
import { KEYS } from './keys';
import { KINDS } from './kinds';
import { IterationBanner, LoopList } from './Loops';
import { useMarks, type Marks } from './marks';
import { anchor, useOpening } from './opening';
import { readPalette } from './paint';
import { Scene } from './scene';
import { SearchBox } from './SearchBox';
import { Viewport } from './Viewport';

function Options({ subject: { place, about } }: { subject: Subject }) {
  if (!about.is_trace) return null;
  const redraw = (changes: Place) => go({ ...OTHER_GRAPH, ...anchor(), ...changes });
  return (
    <div class="options">
      <label>
        <input
          type="checkbox"
          checked={place.mark === 'path'}
          onChange={() => go({ mark: place.mark === 'path' ? undefined : 'path' })}
        />
        Critical path
      </label>
      <label>
        <input
          type="checkbox"
          checked={!place.unfolded}
          onChange={() =>
            redraw({ unfolded: place.unfolded ? undefined : '1', loop: place.loop, iteration: place.iteration })
          }
        />
        Fold loops
      </label>
      <select
        aria-label="Layer"
        value={place.layer ?? ''}
        onChange={(event) => redraw({ layer: event.currentTarget.value || undefined })}
      >
        <option value="">The program’s calls</option>
        {about.layers.map((layer) => (
          <option key={layer} value={layer}>
            {layer.toUpperCase()} calls
          </option>
        ))}
      </select>
    </div>
  );
}

function Highlight({
  marks,
  scene,
  selected,
  placeOf,
}: {
  marks: Marks;
  scene: Scene;
  selected: number | undefined;
  placeOf: (node: number) => Place;
}) {
  const { value: nodes, error, finding } = marks;
  const state = () => {
    if (!nodes) return error ?? <span class="spinner" />;
    if (nodes.length === 0) return 'None of its nodes is in this graph. They may be of another rank, time or layer.';
    const hidden = nodes.filter((node) => !scene.has(node)).length;
    const next = nodes[(nodes.indexOf(selected ?? -1) + 1) % nodes.length] ?? 0;
    return (
      <>
        {counted(nodes.length, 'node')}
        {hidden > 0 && `, ${count(hidden)} of them on other ranks`} <a href={link(placeOf(next))}>Next</a>
      </>
    );
  };
  return (
    <div class="banner highlight" role="status">
      <strong>{finding ? finding.kind.replaceAll('_', ' ') : 'Critical path'}</strong>
      <span class="message" title={finding?.message}>
        {finding?.message}
      </span>
      <span>{state()}</span>
      <a class="close" aria-label="End the highlight" href={link({ mark: undefined })}>
        ×
      </a>
    </div>
  );
}

function Guide({
  subject,
  scene,
  findings,
  current,
}: {
  subject: Subject;
  scene: Scene;
  findings: Loaded<Finding[]>;
  current?: Finding;
}) {
  const [{ graph }, { notes }] = [scene, scene.graph.columns];
  return (
    <div class="details">
      <h2>Findings</h2>
      {!findings.value && <Pending loaded={findings} what="the findings" />}
      {findings.value?.length === 0 && <p class="faint">Nothing stands out.</p>}
      <Findings
        findings={findings.value ?? []}
        current={current}
        placeOf={(finding, index) => placeOfFinding(subject, finding, index)}
      />
      <LoopList scene={scene} />
      <h2>This graph</h2>
      <p>
        {counted(graph.size, 'node')} and {counted(graph.edges.length, 'edge')}. Click a node for its details.
      </p>
      {notes.map((note) => (
        <p key={note} class="faint">
          {note}
        </p>
      ))}
      <h2>Keys</h2>
      <dl class="facts">
        {KEYS.flatMap(([keys, meaning]) => [
          <dt key={keys}>
            <kbd>{keys}</kbd>
          </dt>,
          <dd key={meaning}>{meaning}</dd>,
        ])}
      </dl>
    </div>
  );
}

function Legend() {
  return (
    <ul class="legend" aria-label="Legend">
      {KINDS.map((kind) => (
        <li key={kind}>
          <span class="swatch" style={{ background: `var(--fill-${kind})` }} />
          {kind}
        </li>
      ))}
      {EDGE_KINDS.map((kind) => (
        <li key={kind}>
          <span class="swatch line" style={{ background: `var(--edge-${kind.replace(' ', '-')})` }} />
          {kind}
        </li>
      ))}
    </ul>
  );
}

function selectedIn(scene: Scene, place: Place): number | undefined {
  const node = place.node === undefined ? undefined : scene.graph.find(place.node);
  return node !== undefined && scene.has(node) ? node : undefined;
}

function Drawn({ subject, scene, theme }: { subject: Subject; scene: Scene; theme: Theme }) {
  const [{ place, ranks }, { graph }] = [subject, scene];
  useOpening(subject, scene);
  const findings = useLoaded('findings', subjectQuery(subject));
  const placeOf = (node: number): Place => ({
    ...(scene.has(node) ? {} : withRanks(subject, [...ranks, graph.location(node).rank])),
    ...graph.placeOf(node),
  });
  const marks = useMarks(subject, graph, findings, placeOf);
  const marked = useMemo(() => (marks.value?.length ? new Set(marks.value) : undefined), [marks.value]);
  const node = selectedIn(scene, place);
  const selection = useMemo(
    () => (node === undefined ? undefined : { node, edges: graph.edgesAt(node) }),
    [scene, node],
  );
  const palette = useMemo(readPalette, [theme]);
  const picture = useMemo(() => ({ scene, palette, selection, marked }), [scene, palette, selection, marked]);
  const cut = graph.columns.cut_at_ns;
  return (
    <>
      <div class="picture">
        {(place.mark === 'path' || marks.finding) && (
          <Highlight marks={marks} scene={scene} selected={selection?.node} placeOf={placeOf} />
        )}
        {place.loop !== undefined && <IterationBanner place={place} />}
        {cut !== null && (
          <div class="banner" role="status">
            <span>The job has more tasks than one graph holds, and this one ends at {time(cut)}.</span>
            {subject.about.is_trace && <a href={link({ ...OTHER_GRAPH, from: `${cut}ns` })}>Go on from there</a>}
          </div>
        )}
        {scene.rows.length > 0 ? (
          <Viewport picture={picture} at={place.at} reveal={(it) => (it === node ? adjust : go)(placeOf(it))} />
        ) : (
          <Notice title="Nothing to draw">
            <p>
              {graph.size === 0 && !subject.about.is_trace
                ? 'This dataset has no nodes.'
                : 'The chosen ranks have no task in this time and layer.'}
            </p>
          </Notice>
        )}
        <Legend />
      </div>
      <aside>
        {selection ? (
          <Details
            graph={graph}
            {...selection}
            query={graphQuery(subject)}
            canOpenLoop={subject.about.is_trace && place.loop === undefined}
            placeOf={placeOf}
          />
        ) : (
          <Guide subject={subject} scene={scene} findings={findings} current={marks.finding} />
        )}
      </aside>
    </>
  );
}

export function GraphPage({ subject, theme }: { subject: Subject; theme: Theme }) {
  const hasRanks = subject.ranks.length > 0 || subject.about.hosts.every((host) => host.ranks.length === 0);
  // A running job's next graph has other ids, so it waits while a node is selected.
  const follows = subject.place.node === undefined;
  const latest = useLoaded('graph', hasRanks ? graphQuery(subject) : undefined, () => subject.about.is_live && follows);
  const shown = useRef(latest);
  const columns = (shown.current = follows || !latest.value || !shown.current.value ? latest : shown.current);
  const graph = useMemo(() => columns.value && new Graph(columns.value), [columns.value]);
  const scene = useMemo(() => graph && new Scene(graph, subject.ranks), [graph, subject.ranks]);
  // The options stay while another graph loads, and so keep the focus.
  return (
    <main class={scene ? 'graph' : 'graph empty'}>
      <div class="tools">
        {scene && <SearchBox subject={subject} scene={scene} selected={selectedIn(scene, subject.place)} />}
        <Options subject={subject} />
      </div>
      {scene ? (
        <Drawn subject={subject} scene={scene} theme={theme} />
      ) : hasRanks ? (
        <Pending loaded={columns} what="the graph" />
      ) : (
        <Notice title="No rank is chosen">
          <p>Choose some under “Ranks” at the top.</p>
        </Notice>
      )}
    </main>
  );
}
