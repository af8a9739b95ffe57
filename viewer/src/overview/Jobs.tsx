// The jobs by the core-hours that they lost, as `commtrace jobs` lists them.
import { useState } from 'preact/hooks';
import type { JobRow, Outcome } from '../api';
import { Pending, useLoaded } from '../loading';
import { count, counted, percent, time } from '../units';

const MAX_ROWS = 100;
const OUTCOMES: Outcome[] = ['finished', 'running', 'hung', 'killed', 'failed'];
const PERIODS = { 'any time': Infinity, 'last day': 1, 'last week': 7, 'last month': 31 };
type Period = keyof typeof PERIODS;

function coreHours(hours: number): string {
  return hours >= 100 ? count(Math.round(hours)) : hours.toFixed(hours >= 0.1 ? 1 : 4);
}

function label({ job, step, array_job, array_task }: JobRow): string {
  const name = array_task === null ? (job ?? '') : `${array_job ?? job ?? ''}_${array_task}`;
  return step === null ? name : `${name}.${step}`;
}

function Filter(props: { name: string; value: string; options: string[]; onChange: (value: string) => void }) {
  return (
    <select aria-label={props.name} value={props.value} onChange={(it) => props.onChange(it.currentTarget.value)}>
      {props.options.map((it) => (
        <option key={it} value={it}>
          {it || `any ${props.name.toLowerCase()}`}
        </option>
      ))}
    </select>
  );
}

function Row({ job, href }: { job: JobRow; href: string | undefined }) {
  const isBad = job.outcome === 'hung' || job.outcome === 'failed';
  return (
    <tr>
      <td class="number">{coreHours(job.lost_core_hours)}</td>
      <td>
        {job.outcome === 'finished' ? (
          job.outcome
        ) : (
          <span class={`badge ${isBad ? 'error' : 'hint'}`}>{job.outcome}</span>
        )}
      </td>
      <td class="number">{job.efficiency === null ? '–' : percent(job.efficiency)}</td>
      <td class="wraps" title={job.path}>
        {href ? <a href={href}>{`${job.program} ${label(job)}`}</a> : `${job.program} ${label(job)}`}
        <div class="faint">
          {job.user} · {counted(job.ranks, 'rank')} · {time(job.duration_ns)} ·{' '}
          {new Date(job.start_unix_ns / 1e6).toLocaleString('sv-SE')}
          {job.trace_bytes === 0 && ' · only its summary is kept'}
        </div>
      </td>
      <td class="wraps">{job.verdict}</td>
    </tr>
  );
}

export function Jobs({ summaryOf }: { summaryOf: (job: JobRow) => string | undefined }) {
  const listing = useLoaded('jobs', {});
  const [[user, outcome, period], setFilters] = useState(['', '', 'any time'] as [string, string, Period]);
  if (!listing.value) return <Pending loaded={listing} what="the jobs" />;
  const { jobs, late_hosts } = listing.value;
  // A single trace has nothing to be ranked against.
  if (jobs.length < 2 && jobs.every(summaryOf)) return null;
  const since = (Date.now() - PERIODS[period] * 86_400_000) * 1e6;
  const chosen = jobs.filter(
    (it) => [it.user, ''].includes(user) && [it.outcome, ''].includes(outcome) && it.end_unix_ns >= since,
  );
  const users = [...new Set(jobs.map((it) => it.user))].sort();
  return (
    <section class="card jobs" aria-label="Jobs">
      <h2>Jobs, by what they lost</h2>
      <p class="filters">
        <Filter
          name="User"
          value={user}
          options={['', ...users]}
          onChange={(it) => setFilters([it, outcome, period])}
        />
        <Filter
          name="Outcome"
          value={outcome}
          options={['', ...OUTCOMES]}
          onChange={(it) => setFilters([user, it, period])}
        />
        <Filter
          name="Time"
          value={period}
          options={Object.keys(PERIODS)}
          onChange={(it) => setFilters([user, outcome, it as Period])}
        />
      </p>
      {late_hosts.map((it) => (
        <p key={it.host}>
          <span class="badge warning">late host</span> {it.message}
        </p>
      ))}
      <table>
        <thead>
          <tr>
            <th class="number">Core-hours lost</th>
            <th>Outcome</th>
            <th class="number">Efficiency</th>
            <th>Job</th>
            <th>Verdict</th>
          </tr>
        </thead>
        <tbody>
          {chosen.slice(0, MAX_ROWS).map((job) => (
            <Row key={job.path} job={job} href={summaryOf(job)} />
          ))}
        </tbody>
      </table>
      {chosen.length > MAX_ROWS && <p class="faint">And {counted(chosen.length - MAX_ROWS, 'job')} that lost less.</p>}
    </section>
  );
}
