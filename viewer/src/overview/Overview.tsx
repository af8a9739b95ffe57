// The traces and datasets under the given paths, and the ranks of one.
import { useEffect, useState } from 'preact/hooks';
import { get, reason, type About, type Finding, type JobRow, type Listing } from '../api';
import { Notice, Pending, type Loaded } from '../loading';
import { link, type Place } from '../place';
import { RankTree } from '../RankTree';
import type { Subject } from '../subject';
import { count, counted, time } from '../units';
import { Jobs } from './Jobs';

interface Row {
  about?: About;
  findings?: Finding[];
  error?: string;
}

/** One at a time, so that a click is not kept waiting. Findings come last, since they take a whole reading. */
function useRows(names: string[], chosen: string | undefined, attempt: string | undefined): Map<string, Row> {
  const [rows, setRows] = useState(new Map<string, Row>());
  useEffect(() => {
    const ended = new AbortController();
    void (async () => {
      for (const route of ['about', 'findings'] as const) {
        for (const name of names) {
          const query = name === chosen ? { name, attempt } : { name };
          const part: Row = await get(route, query, ended.signal).then(
            (value) => ({ [route]: value }),
            (error: unknown) => ({ error: reason(error) }),
          );
          if (ended.signal.aborted) return;
          setRows((known) => new Map(known).set(name, { ...known.get(name), ...part }));
        }
      }
    })();
    return () => ended.abort();
  }, [names, attempt && chosen, attempt]);
  return rows;
}

function Tally({ findings, about }: { findings: Finding[]; about: About }) {
  const badges = (['error', 'warning', 'slow', 'hint'] as const).flatMap((severity) => {
    const number = findings.filter((finding) => finding.severity === severity).length;
    const text = severity === 'slow' ? `${count(number)} slow` : counted(number, severity);
    return number > 0
      ? [
          <span key={severity} class={`badge ${severity}`}>
            {text}
          </span>,
        ]
      : [];
  });
  const { outcome, attempt, attempts } = about;
  const facts = [
    outcome !== 'finished' && outcome,
    !about.is_whole && 'incomplete',
    about.is_checked_in_part && 'checked in part',
    attempts > 1 && `attempt ${attempt} of ${attempts}`,
  ];
  for (const fact of facts)
    if (fact)
      badges.push(
        <span key={fact} class={`badge ${fact === 'hung' || fact === 'failed' ? 'error' : 'hint'}`}>
          {fact}
        </span>,
      );
  return badges.length > 0 ? <>{badges}</> : <span class="faint">none</span>;
}

function Cells({ row: { about, findings, error } }: { row: Row }) {
  if (error !== undefined)
    return (
      <td colSpan={5} class="fault">
        {error}
      </td>
    );
  if (!about)
    return (
      <td colSpan={5}>
        <span class="spinner" />
      </td>
    );
  return (
    <>
      <td>{about.is_trace ? 'trace' : 'dataset'}</td>
      <td class="number">{count(about.ranks)}</td>
      <td class="number">{about.duration_ns === null ? '–' : time(about.duration_ns)}</td>
      <td class="wraps" title={about.operator}>
        {about.operator.split('/').pop() || '–'}
      </td>
      <td>{findings ? <Tally findings={findings} about={about} /> : <span class="spinner" />}</td>
    </>
  );
}

interface Props {
  listing: Listing;
  place: Place;
  name: string | undefined;
  about: Loaded<About>;
  subject: Subject | undefined;
}

export function Overview({ listing: { names, searched }, place, name, about, subject }: Props) {
  const rows = useRows(names, name, place.attempt);
  const where = searched.map((path) => (path === '.' ? 'the current directory' : path)).join(', ');
  if (name === undefined) {
    return (
      <main class="page">
        <Notice title="No trace or dataset here">
          <p>There is none in {where}, or up to three directories down.</p>
          <p>
            Record a job with <code>commtrace run -- mpirun -np 4 ./app</code>, and load this page again.
          </p>
        </Notice>
        <Jobs summaryOf={() => undefined} />
      </main>
    );
  }
  const linkTo = (other: string, page: string) =>
    link({ page, name: other }, other === name ? place : { theme: place.theme });
  const summaryOf = ({ path, attempt }: JobRow) =>
    names.includes(path)
      ? link({ page: 'summary', name: path, attempt: String(attempt) }, { theme: place.theme })
      : undefined;
  return (
    <main class="page overview">
      <div class="lists">
        <Jobs summaryOf={summaryOf} />
        <section class="card" aria-label="Traces and datasets">
          <h2>Traces and datasets</h2>
          <p class="faint">Under {where}</p>
          <table>
            <thead>
              <tr>
                <th>Name</th>
                <th>Kind</th>
                <th class="number">Ranks</th>
                <th class="number">Duration</th>
                <th>Program</th>
                <th>Findings</th>
                <th />
              </tr>
            </thead>
            <tbody>
              {names.map((it) => {
                const row = rows.get(it) ?? {};
                return (
                  <tr key={it} aria-current={it === name}>
                    <td class="wraps">
                      <a class="chooses" href={linkTo(it, 'overview')}>
                        {it}
                      </a>
                    </td>
                    <Cells row={row} />
                    <td class="actions">
                      {row.about?.is_trace && <a href={linkTo(it, 'summary')}>Summary</a>}
                      {row.about && <a href={linkTo(it, 'graph')}>DAG</a>}
                    </td>
                  </tr>
                );
              })}
            </tbody>
          </table>
        </section>
      </div>
      <aside class="card">
        <h2>Ranks</h2>
        <p class="faint wraps">Of {name}, for the DAG and for Perfetto</p>
        {subject ? <RankTree subject={subject} /> : <Pending loaded={about} what="its ranks" />}
      </aside>
    </main>
  );
}
