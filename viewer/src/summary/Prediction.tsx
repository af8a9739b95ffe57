// What the usual remedies would gain, and what added latency would cost.
import type { Gain, Prediction as Data } from '../api';
import { percent, time } from '../units';

const PLOT = { width: 520, height: 200, left: 44, right: 24, top: 10, bottom: 36 };
/** The curve is drawn up to this slowdown. */
const MAX_SLOWDOWN = 0.2;

function nameOf({ kind, rank, site, function: name }: Gain): string {
  if (kind === 'root_cause') return `Rank ${rank} on time at ${name} (${site?.split('/').pop()})`;
  return kind === 'balance' ? 'An even load' : 'An ideal network';
}

function Gains({ prediction: { gains, measured_ns, replayed_ns, doubts } }: { prediction: Data }) {
  return (
    <section class="card" aria-label="Gains">
      <h2>What a fix would gain</h2>
      <table>
        <thead>
          <tr>
            <th>With</th>
            <th class="number">The run takes</th>
            <th class="number">Shorter by</th>
          </tr>
        </thead>
        <tbody>
          {gains.map((gain, index) => (
            <tr key={index}>
              <td class="wraps">{nameOf(gain)}</td>
              <td class="number">{time(gain.predicted_ns)}</td>
              <td class="number">
                {gain.predicted_ns < replayed_ns ? percent(1 - gain.predicted_ns / replayed_ns) : '–'}
              </td>
            </tr>
          ))}
        </tbody>
      </table>
      <p class="faint">
        The run took {time(measured_ns)}, start-up and shutdown aside, and its replay {time(replayed_ns)}.
      </p>
      {doubts.map((doubt) => (
        <p key={doubt} class="wraps">
          <strong>Doubt:</strong> {doubt}
        </p>
      ))}
    </section>
  );
}

interface Point {
  ns: number;
  slowdown: number;
}

/** Ends on the line to the first point beyond the limit. */
function upToLimit(points: Point[]): Point[] {
  const at = points.findIndex((it) => it.slowdown > MAX_SLOWDOWN);
  const [below, above] = [points[at - 1], points[at]];
  if (!below || !above) return points;
  const part = (MAX_SLOWDOWN - below.slowdown) / (above.slowdown - below.slowdown);
  return [...points.slice(0, at), { ns: below.ns + part * (above.ns - below.ns), slowdown: MAX_SLOWDOWN }];
}

function LatencyCurve({ prediction: { latency_curve, latency_tolerance, replayed_ns } }: { prediction: Data }) {
  const all = latency_curve.map((it) => ({ ns: it.added_ns, slowdown: it.predicted_ns / replayed_ns - 1 }));
  const points = upToLimit(all);
  const last = points.at(-1);
  const known = latency_tolerance.flatMap(({ slowdown, added_ns }) =>
    added_ns === null ? [] : [{ ns: added_ns, slowdown }],
  );
  const x = (ns: number) => PLOT.left + (ns / (last?.ns ?? 1)) * (PLOT.width - PLOT.left - PLOT.right);
  const y = (slowdown: number) =>
    PLOT.top + (1 - slowdown / (last?.slowdown ?? 1)) * (PLOT.height - PLOT.top - PLOT.bottom);
  return (
    <section class="card" aria-label="Latency">
      <h2>What added latency would cost</h2>
      {last && known.length > 0 && (
        <svg class="histogram curve" viewBox={`0 0 ${PLOT.width} ${PLOT.height}`} role="img" aria-label="Latency curve">
          {[0, 0.5, 1].map((share) => (
            <g key={share}>
              <g class="grid" transform={`translate(0 ${y(share * last.slowdown)})`}>
                <line x1={PLOT.left} x2={x(last.ns)} />
                <text x={PLOT.left - 6} dy="0.35em">
                  +{percent(share * last.slowdown)}
                </text>
              </g>
              <text x={x(share * last.ns)} y={y(0) + 16}>
                {time(share * last.ns)}
              </text>
            </g>
          ))}
          <text x={x(last.ns / 2)} y={PLOT.height - 4}>
            added to every message
          </text>
          <polyline points={[{ ns: 0, slowdown: 0 }, ...points].map((it) => [x(it.ns), y(it.slowdown)]).join(' ')} />
          {known.map((it) => (
            <circle key={it.slowdown} cx={x(it.ns)} cy={y(it.slowdown)} r="3.5" />
          ))}
        </svg>
      )}
      <p>
        {known.length === 0
          ? 'Added latency does not slow the job down.'
          : `The job is ${known.map((it) => `${percent(it.slowdown)} slower at ${time(it.ns)}`).join(', ')}.`}
      </p>
    </section>
  );
}

export function Prediction({ prediction }: { prediction: Data }) {
  return (
    <>
      <Gains prediction={prediction} />
      <LatencyCurve prediction={prediction} />
    </>
  );
}
