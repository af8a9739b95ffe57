// A job at a glance.
import type { Finding, Summary } from '../api';
import { Findings, type PlaceOf } from '../Findings';
import { Pending, type Loaded } from '../loading';
import { TimeChart } from '../time/TimeChart';
import { bytes, count, counted, percent, time } from '../units';
import { CallTree } from './CallTree';
import { HeatMap } from './HeatMap';
import { AccessHistogram, Histogram } from './Histogram';
import { Prediction } from './Prediction';
import { RankBars } from './RankBars';
import { Steps } from './Steps';

function Verdict({ summary, findings }: { summary: Summary; findings: Finding[] | undefined }) {
  const { program, runtime, efficiency, outcome, attempt, attempts } = summary;
  const hasEndedBadly = outcome === 'hung' || outcome === 'failed';
  const error = findings?.find((finding) => finding.severity === 'error');
  const figures: [name: string, value: string, meaning?: string][] = [
    ['Ranks', `${count(summary.ranks)} on ${counted(summary.hosts, 'host')}`],
    ['Duration', time(summary.duration_ns)],
    ['Calls', count(summary.calls)],
  ];
  if (efficiency) {
    figures.push(
      ['Parallel efficiency', percent(efficiency.parallel), 'The share of the run that the mean rank computes'],
      ['Load balance', percent(efficiency.load_balance), 'The mean rank’s computing over the busiest rank’s'],
      [
        'Communication efficiency',
        percent(efficiency.communication),
        'The share of the run that the busiest rank computes',
      ],
    );
  }
  if (efficiency && efficiency.serialisation !== null && efficiency.transfer !== null) {
    figures.push(
      ['Serialisation', percent(efficiency.serialisation), 'Communication efficiency on an ideal network'],
      ['Transfer', percent(efficiency.transfer), 'The run on an ideal network over the real one'],
    );
  }
  const facts = [
    program,
    runtime,
    attempts > 1 && `attempt ${attempt} of ${attempts}`,
    outcome === 'running' ? 'still running' : !summary.complete && 'the trace is incomplete',
  ];
  return (
    <section
      class={`card wide verdict ${error || hasEndedBadly ? 'error' : !findings ? 'pending' : summary.healthy ? 'healthy' : 'slow'}`}
    >
      <p class="faint wraps">{facts.filter(Boolean).join(' · ')}</p>
      <h1>{error && !hasEndedBadly ? error.message : summary.verdict}</h1>
      <dl>
        {figures.map(([name, value, meaning]) => (
          <div key={name} title={meaning}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
    </section>
  );
}

function RootCauses({ summary: { root_causes, waiting_ns } }: { summary: Summary }) {
  return (
    <section class="card">
      <h2>Where the waiting began</h2>
      {root_causes.length === 0 ? (
        <p class="faint">No wait could be traced back to a rank’s own work.</p>
      ) : (
        <table>
          <thead>
            <tr>
              <th class="number">Rank</th>
              <th>Place</th>
              <th class="number">Cost</th>
              <th class="number">Share</th>
            </tr>
          </thead>
          <tbody>
            {root_causes.map((cause, index) => (
              <tr key={index}>
                <td class="number">{cause.rank}</td>
                <td class="wraps">
                  <div>{cause.activity}</div>
                  <span class="faint">{cause.inside_call ? 'inside' : 'before'}</span> {cause.function}{' '}
                  <code>{cause.site}</code>
                  {cause.caller && <span class="faint"> under {cause.caller}</span>}
                </td>
                <td class="number">{time(cause.cost_ns)}</td>
                <td class="number">{percent(cause.cost_ns / waiting_ns)}</td>
              </tr>
            ))}
          </tbody>
        </table>
      )}
    </section>
  );
}

function Sites({ sites }: Pick<Summary, 'sites'>) {
  return (
    <section class="card wide">
      <h2>The costliest call sites, over all ranks</h2>
      <table>
        <thead>
          <tr>
            <th>Function</th>
            <th>Site</th>
            {['Time', 'Waiting', 'Calls', 'Bytes'].map((name) => (
              <th key={name} class="number">
                {name}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {sites.map((row, index) => (
            <tr key={index}>
              <td>{row.function}</td>
              <td class="wraps">
                <code>{row.site}</code>
              </td>
              <td class="number">{time(row.time_ns)}</td>
              <td class="number">{row.waiting_ns ? time(row.waiting_ns) : '–'}</td>
              <td class="number">{count(row.calls)}</td>
              <td class="number">{row.bytes ? bytes(row.bytes) : '–'}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </section>
  );
}

function Regions({ regions }: Pick<Summary, 'regions'>) {
  return (
    <section class="card wide">
      <h2>The longest regions, over all ranks</h2>
      <table>
        <thead>
          <tr>
            <th>Region</th>
            {['Time', 'In communication', 'Entered', 'Calls'].map((name) => (
              <th key={name} class="number">
                {name}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {regions.map((row) => (
            <tr key={row.name}>
              <td class="wraps">{row.name}</td>
              <td class="number">{time(row.time_ns)}</td>
              <td class="number">{time(row.communication_ns)}</td>
              <td class="number">{count(row.count)}</td>
              <td class="number">{count(row.calls)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </section>
  );
}

interface Props {
  summary: Summary;
  /** They come later than the rest. */
  findings: Loaded<Finding[]>;
  placeOf?: PlaceOf;
}

export function SummaryView({ summary, findings, placeOf }: Props) {
  const { traffic, notes, sites, regions } = summary;
  return (
    <main class="page summary">
      <Verdict summary={summary} findings={findings.value} />
      <section class="card wide">
        <h2>Findings</h2>
        {!findings.value ? (
          <Pending loaded={findings} what="the findings" />
        ) : findings.value.length > 0 ? (
          <Findings findings={findings.value} placeOf={placeOf} />
        ) : (
          <p class="faint">Nothing stands out.</p>
        )}
      </section>
      <RankBars summary={summary} />
      <RootCauses summary={summary} />
      {summary.time && (
        <section class="card wide">
          <h2>Ranks over time</h2>
          <TimeChart frame={summary.time} />
        </section>
      )}
      {summary.steps && <Steps steps={summary.steps} causes={summary.step_causes} />}
      {summary.prediction && <Prediction prediction={summary.prediction} />}
      {summary.call_tree.length > 0 && <CallTree rows={summary.call_tree} />}
      {traffic.flatMap((it) => [
        <HeatMap key={`map ${it.layer}`} traffic={it} ranks={summary.ranks} ranksPerCell={summary.ranks_per_cell} />,
        <Histogram
          key={`sizes ${it.layer}`}
          traffic={it}
          ranges={summary.protocols.filter((range) => range.layer === it.layer)}
        />,
        <AccessHistogram key={`accesses ${it.layer}`} traffic={it} />,
      ])}
      {traffic.length === 0 && (
        <section class="card wide">
          <h2>Rank to rank</h2>
          <p class="faint">
            The trace has no point-to-point message and no one-sided access. A collective counts as neither.
          </p>
        </section>
      )}
      {sites.length > 0 && <Sites sites={sites} />}
      {regions.length > 0 && <Regions regions={regions} />}
      {notes.length > 0 && (
        <section class="card wide">
          <h2>Notes</h2>
          {notes.map((note) => (
            <p key={note} class="wraps">
              {note}
            </p>
          ))}
        </section>
      )}
    </main>
  );
}
