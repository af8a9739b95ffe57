// The choice of a time window, which the graph and the timeline follow. Only the server can tell whether one is valid.
import { useState } from 'preact/hooks';
import { get, reason } from './api';
import { useLoaded } from './loading';
import { Menu } from './Menu';
import { go, OTHER_GRAPH } from './place';
import { subjectQuery, type Subject } from './subject';
import { time } from './units';

function WindowForm({ subject, fault }: { subject: Subject; fault: string | undefined }) {
  const { place, about } = subject;
  const [refusal, setRefusal] = useState<string>();
  const onSubmit = (event: SubmitEvent) => {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement);
    const [from, to] = ['from', 'to'].map((key) => (form.get(key) as string).trim() || undefined);
    get('window', { ...subjectQuery(subject), from, to }).then(
      () => {
        setRefusal(undefined);
        go({ ...OTHER_GRAPH, from, to });
      },
      (error: unknown) => setRefusal(reason(error)),
    );
  };
  return (
    <form class="window" onSubmit={onSubmit}>
      <label>
        From <input name="from" defaultValue={place.from ?? ''} placeholder="0s" />
      </label>
      <label>
        To <input name="to" defaultValue={place.to ?? ''} placeholder={time(about.duration_ns ?? 0)} />
      </label>
      <button class="primary">Apply</button>
      {(refusal ?? fault) !== undefined && (
        <p class="fault" role="alert">
          Not applied: {refusal ?? fault}
        </p>
      )}
      <p class="faint">
        Times since the job began, such as 2.5s or 300ms. They apply to the time view, the DAG and Perfetto.
      </p>
    </form>
  );
}

export function WindowMenu({ subject }: { subject: Subject }) {
  const { from, to } = subject.place;
  const isWhole = from === undefined && to === undefined;
  const { error } = useLoaded('window', isWhole ? undefined : { ...subjectQuery(subject), from, to });
  const chosen = isWhole ? 'all' : error === undefined ? `${from ?? 'start'} to ${to ?? 'end'}` : 'not valid';
  return (
    <Menu label={`Time: ${chosen}`}>
      <WindowForm subject={subject} fault={error} />
    </Menu>
  );
}
