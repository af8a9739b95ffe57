// The job over time. Its window is the one that the graph and the timeline follow.
import { useRef } from 'preact/hooks';
import type { Frame } from '../api';
import { Pending, useLoaded } from '../loading';
import { go, link, OTHER_GRAPH, windowOf, type Place } from '../place';
import { subjectQuery, type Subject } from '../subject';
import { MEASURES, type Area } from './frame';
import { Selection } from './Selection';
import { TimeChart } from './TimeChart';

/** Few enough for one column to be seen. */
const COLUMNS = 400;
const WHOLE: Place = { ...OTHER_GRAPH, from: undefined, to: undefined, rows: undefined };

function Tools({ subject: { place, about }, frame }: { subject: Subject; frame: Frame }) {
  const { begin_ns, length_ns } = frame;
  const end = about.duration_ns ?? Infinity;
  const move = (label: string, text: string, from: number, to: number) => {
    const [first, last] = [Math.max(0, begin_ns + from * length_ns), Math.min(end, begin_ns + to * length_ns)];
    const isNew = last - first >= 1 && (first < begin_ns || last > begin_ns + length_ns || to - from < 1);
    return (
      <button aria-label={label} title={label} disabled={!isNew} onClick={() => go(windowOf(first, last))}>
        {text}
      </button>
    );
  };
  return (
    <header>
      <h2>Ranks over time</h2>
      <select
        aria-label="Colour"
        value={frame.measure}
        onChange={(event) => go({ measure: event.currentTarget.value })}
      >
        {Object.entries(MEASURES).map(([value, name]) => (
          <option key={value} value={value}>
            {name}
          </option>
        ))}
      </select>
      {frame.has_steps && (
        <label>
          <input
            type="checkbox"
            checked={place.axis !== 'time'}
            onChange={() => go({ axis: place.axis === 'time' ? undefined : 'time' })}
          />
          By steps
        </label>
      )}
      <div class="joined">
        {move('Earlier', '←', -0.5, 0.5)}
        {move('Zoom out', '−', -1.5, 2.5)}
        {move('Zoom in', '+', 0.375, 0.625)}
        {move('Later', '→', 0.5, 1.5)}
        <button disabled={link(WHOLE) === link(OTHER_GRAPH)} onClick={() => go(WHOLE)}>
          Whole job
        </button>
      </div>
    </header>
  );
}

export function TimePage({ subject }: { subject: Subject }) {
  const { from, to, rows, axis, measure } = subject.place;
  const [first_rank, last_rank] = rows?.split('-') ?? [];
  const view = { from, to, first_rank, last_rank, measure, by_steps: String(axis !== 'time'), columns: `${COLUMNS}` };
  const loaded = useLoaded('time', { ...subjectQuery(subject), ...view }, () => subject.about.is_live);
  // The last picture stays until the next has come.
  const last = useRef<Frame | undefined>(undefined);
  const frame = (last.current = loaded.error === undefined ? (loaded.value ?? last.current) : undefined);
  if (!frame) return <Pending loaded={loaded} what="the time view" />;
  const select = ({ times, ranks }: Area) => go({ ...windowOf(...times), rows: ranks.join('-') });
  return (
    <main class="page time" aria-busy={!loaded.value}>
      <section class="card">
        <Tools subject={subject} frame={frame} />
        <TimeChart frame={frame} select={select} />
      </section>
      <Selection subject={subject} frame={frame} />
    </main>
  );
}
