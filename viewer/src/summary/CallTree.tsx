// The calls' time, waiting and delay cost, from `main` down.
import { useMemo, useState } from 'preact/hooks';
import type { TreeRow } from '../api';
import { count, time } from '../units';

const FIGURES = [
  ['Time', 'time_ns', 'In the communication calls beneath it'],
  ['Waiting', 'waiting_ns', 'The part of that time in which a call waited for another rank'],
  ['Delay cost', 'cost_ns', 'The waiting that other ranks owe to the code before these calls, or to the calls'],
] as const;
/** A row starts open if it has this much of the time or of the delay cost. */
const OPEN_SHARE = 0.2;
/** Deeper rows are set in no further. */
const MAX_INDENT = 24;

export function CallTree({ rows }: { rows: TreeRow[] }) {
  const totals = useMemo(() => {
    const roots = rows.filter((row) => row.depth === 0);
    const total = (key: (typeof FIGURES)[number][1]) => roots.reduce((sum, row) => sum + row[key], 0) || 1;
    return { time_ns: total('time_ns'), waiting_ns: total('waiting_ns'), cost_ns: total('cost_ns') };
  }, [rows]);
  const [toggled, setToggled] = useState(new Set<number>());
  const toggle = (index: number) => {
    const next = new Set(toggled);
    if (!next.delete(index)) next.add(index);
    setToggled(next);
  };
  let closedAt = Infinity;
  const shown = rows.flatMap((row, index) => {
    if (row.depth > closedAt) return [];
    const startsOpen = Math.max(row.time_ns / totals.time_ns, row.cost_ns / totals.cost_ns) >= OPEN_SHARE;
    const isOpen = startsOpen !== toggled.has(index);
    closedAt = isOpen ? Infinity : row.depth;
    return [{ row, index, isOpen, isLeaf: (rows[index + 1]?.depth ?? 0) <= row.depth }];
  });
  return (
    <section class="card wide" aria-label="Call tree">
      <h2>Call tree, over all ranks</h2>
      <table class="call-tree">
        <thead>
          <tr>
            <th>Function</th>
            <th>Called at</th>
            {FIGURES.map(([name, , meaning]) => (
              <th key={name} class="number" title={meaning}>
                {name}
              </th>
            ))}
            <th class="number">Calls</th>
          </tr>
        </thead>
        <tbody>
          {shown.map(({ row, index, isOpen, isLeaf }) => (
            <tr key={index}>
              <td class="wraps" title={row.full_name}>
                <div style={{ paddingLeft: `${Math.min(row.depth, MAX_INDENT) * 12}px` }}>
                  <button
                    class={isLeaf ? 'quiet twist leaf' : 'quiet twist'}
                    aria-expanded={isOpen}
                    aria-label={`Calls of ${row.name}`}
                    onClick={() => toggle(index)}
                  />
                  {row.name}
                </div>
              </td>
              <td class="wraps">{row.called_at && <code>{row.called_at}</code>}</td>
              {FIGURES.map(([name, key]) => (
                <td key={name} class={`number ${key}`} style={{ '--share': `${(100 * row[key]) / totals[key]}%` }}>
                  {row[key] ? time(row[key]) : '–'}
                </td>
              ))}
              <td class="number">{count(row.calls)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </section>
  );
}
