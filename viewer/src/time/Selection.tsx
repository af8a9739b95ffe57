// What the ranks did in the chosen time, and the ways on from there.
import type { Frame } from '../api';
import { PerfettoButtons } from '../Perfetto';
import { link, OTHER_GRAPH } from '../place';
import { allRanks, formatRanks } from '../ranks';
import type { Subject } from '../subject';
import { percent, time } from '../units';
import { nameRanks } from './frame';

/** Of more, the graph shows those that others wait for, and the first. */
const MAX_RANKS_OF_GRAPH = 16;

export function Selection({ subject, frame }: { subject: Subject; frame: Frame }) {
  const { split, late_ranks, sites } = frame.summary;
  const [first, last] = [frame.rows[0]?.[0][0] ?? 0, frame.rows.at(-1)?.[0][1] ?? 0];
  const ranks = allRanks(subject.about).filter((rank) => first <= rank && rank <= last);
  const drawn = [...new Set([...late_ranks.map(([rank]) => rank), ...ranks])].slice(0, MAX_RANKS_OF_GRAPH);
  const whole = Math.max(1, split.computing_ns + split.transfer_ns + split.waiting_ns);
  const shares = { Computing: split.computing_ns, Transfer: split.transfer_ns, Waiting: split.waiting_ns };
  return (
    <section class="card selection" aria-label="Selection">
      <header>
        <h2>
          {time(frame.length_ns)} of {nameRanks([first, last])}
        </h2>
        <a href={link({ ...OTHER_GRAPH, page: 'graph', ranks: formatRanks(drawn) })}>Open in the graph</a>
        <PerfettoButtons subject={{ ...subject, ranks }} />
      </header>
      <p>
        {Object.entries(shares)
          .map(([name, ns]) => `${name} ${percent(ns / whole)}`)
          .join(' · ')}
      </p>
      {late_ranks.length > 0 && (
        <p>Delay caused by {late_ranks.map(([rank, cost]) => `rank ${rank}: ${time(cost)}`).join(', ')}</p>
      )}
      {sites === null && <p class="faint">Zoom in to see the call sites.</p>}
      {sites !== null && sites.length > 0 && (
        <table>
          <thead>
            <tr>
              <th>Function</th>
              <th>Site</th>
              {['Time', 'Waiting', 'Delay caused before it'].map((name) => (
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
                {[row.time_ns, row.waiting_ns, row.cost_ns].map((ns, column) => (
                  <td key={column} class="number">
                    {ns ? time(ns) : '–'}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      )}
    </section>
  );
}
