// The choice of attempt and ranks, which the graph and the timeline follow.
import { Menu } from './Menu';
import { go, OTHER_GRAPH } from './place';
import { formatRanks } from './ranks';
import { RankTree } from './RankTree';
import type { Subject } from './subject';
import { count } from './units';

const MAX_LIST_LENGTH = 16;

export function Excerpt({ subject }: { subject: Subject }) {
  const { about, ranks } = subject;
  const list = formatRanks(ranks) || 'none';
  return (
    <>
      {about.attempts > 1 && (
        <select
          aria-label="Attempt"
          value={about.attempt}
          onChange={(event) => go({ ...OTHER_GRAPH, mark: undefined, attempt: event.currentTarget.value })}
        >
          {Array.from({ length: about.attempts }, (_, index) => (
            <option key={index} value={index + 1}>
              Attempt {index + 1} of {about.attempts}
            </option>
          ))}
        </select>
      )}
      <Menu label={`Ranks: ${list.length > MAX_LIST_LENGTH ? count(ranks.length) : list} of ${count(about.ranks)}`}>
        <RankTree subject={subject} />
        <p class="faint">They apply to the DAG and to Perfetto. The summary is of the whole job.</p>
      </Menu>
    </>
  );
}
