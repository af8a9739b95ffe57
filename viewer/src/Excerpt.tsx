// The choice of attempt, ranks and time, which the graph and the timeline follow.
import { Menu } from './Menu';
import { go, OTHER_GRAPH } from './place';
import { formatRanks } from './ranks';
import { RankTree } from './RankTree';
import type { Subject } from './subject';
import { count, time } from './units';

const MAX_LIST_LENGTH = 16;

function WindowForm({ subject: { place, about } }: { subject: Subject }) {
  const onSubmit = (event: SubmitEvent) => {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement);
    const [from, to] = ['from', 'to'].map((key) => (form.get(key) as string).trim() || undefined);
    go({ ...OTHER_GRAPH, from, to });
  };
  return (
    <form class="window" onSubmit={onSubmit} key={`${place.from} ${place.to}`}>
      <label>
        From <input name="from" defaultValue={place.from ?? ''} placeholder="0s" />
      </label>
      <label>
        To <input name="to" defaultValue={place.to ?? ''} placeholder={time(about.duration_ns ?? 0)} />
      </label>
      <button class="primary">Apply</button>
      <p class="faint">Times since the job began, such as 2.5s or 300ms. They apply to the DAG and to Perfetto.</p>
    </form>
  );
}

export function Excerpt({ subject }: { subject: Subject }) {
  const { place, about, ranks } = subject;
  const list = formatRanks(ranks) || 'none';
  const isWhole = place.from === undefined && place.to === undefined;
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
      {about.is_trace && (
        <Menu label={`Time: ${isWhole ? 'all' : `${place.from ?? 'start'} to ${place.to ?? 'end'}`}`}>
          <WindowForm subject={subject} />
        </Menu>
      )}
    </>
  );
}
