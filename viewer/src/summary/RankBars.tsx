// How each rank's time divides.
import type { RankTime, Summary } from '../api';
import { count, percent, time } from '../units';

const PARTS = [
  ['compute', 'computing_ns'],
  ['transfer', 'transfer_ns'],
  ['wait', 'waiting_ns'],
] as const;
/** With more bars only some have a label, and none has figures. */
const MAX_LABELS = 12;

const total = (row: RankTime) => row.computing_ns + row.transfer_ns + row.waiting_ns;

export function RankBars({ summary: { columns, ranks_per_column } }: { summary: Summary }) {
  const longest = Math.max(...columns.map(total));
  const stride = Math.ceil(columns.length / MAX_LABELS);
  return (
    <section class="card">
      <header>
        <h2>Time by rank</h2>
        <ul class="legend">
          {PARTS.map(([name]) => (
            <li key={name}>
              <span class={`swatch ${name}`} />
              {name}
            </li>
          ))}
        </ul>
      </header>
      {longest > 0 ? (
        <div class={stride > 1 ? 'rank-bars dense' : 'rank-bars'}>
          {columns.map((row, index) => {
            const text = `Rank ${row.rank}: ${PARTS.map(([name, key]) => `${name} ${time(row[key])}`).join(', ')}`;
            return (
              <div key={row.rank} role="img" aria-label={text} title={text}>
                <span class="rank">{index % stride === 0 && `Rank ${row.rank}`}</span>
                <span class="parts">
                  {PARTS.map(([name, key]) => (
                    <span key={name} class={name} style={{ width: `${(100 * row[key]) / longest}%` }}>
                      {stride === 1 && row[key] > longest / 12 && percent(row[key] / total(row))}
                    </span>
                  ))}
                </span>
              </div>
            );
          })}
        </div>
      ) : null}
      <p class="faint">
        {longest > 0
          ? `The full width is ${time(longest)}, start-up and shutdown aside.`
          : 'No rank got past its start-up.'}
        {ranks_per_column > 1 && ` Of each ${count(ranks_per_column)} ranks, this shows the one that computes most.`}
      </p>
    </section>
  );
}
