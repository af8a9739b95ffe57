import type { Finding } from './api';
import { link, type Place } from './place';

/** Where a finding's nodes are, if it has any. */
export type PlaceOf = (finding: Finding, index: number) => Place | undefined;

export function Findings({
  findings,
  placeOf,
  current,
}: {
  findings: Finding[];
  placeOf?: PlaceOf;
  current?: Finding;
}) {
  return (
    <ul class="findings">
      {findings.map((finding, index) => {
        const place = placeOf?.(finding, index);
        const content = (
          <>
            <span class={`badge ${finding.severity}`}>{finding.severity}</span>
            <strong>{finding.kind.replaceAll('_', ' ')}</strong>
            {place && <span class="leads">Show nodes →</span>}
            <p>{finding.message}</p>
          </>
        );
        return (
          <li key={index} aria-current={finding === current}>
            {place ? <a href={link(place)}>{content}</a> : <div>{content}</div>}
          </li>
        );
      })}
    </ul>
  );
}
