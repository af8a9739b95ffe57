// The job's steps: the usual one, and the slowest.
import type { Steps as Data } from '../api';
import { count, counted, time } from '../units';

const MAX_SLOWEST = 5;

export function Steps({ steps, causes }: { steps: Data; causes: string[] }) {
  return (
    <section class="card wide" aria-label="Steps">
      <h2>Steps</h2>
      <p class="wraps">
        {counted(steps.count, 'step')} at <code title={steps.site}>{steps.site.split('/').pop()}</code>. The median
        takes {time(steps.median_ns)}.
      </p>
      {steps.patterns.map(({ kind, message }) => (
        <p key={kind} class="wraps">
          {message}
        </p>
      ))}
      <table>
        <thead>
          <tr>
            {['Slowest step', 'Time', 'Late rank'].map((name) => (
              <th key={name} class="number">
                {name}
              </th>
            ))}
            <th>Cause</th>
          </tr>
        </thead>
        <tbody>
          {steps.slowest.slice(0, MAX_SLOWEST).map((it, index) => (
            <tr key={it.step}>
              <td class="number">{count(it.step)}</td>
              <td class="number">{time(it.time_ns)}</td>
              <td class="number">{it.late_rank ?? '–'}</td>
              <td class="wraps">{causes[index] || '–'}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </section>
  );
}
