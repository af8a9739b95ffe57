// The search field, its hits, and the offer of those on other ranks.
import { useEffect, useLayoutEffect, useMemo, useRef } from 'preact/hooks';
import { adjust, go } from '../place';
import { withRanks, type Subject } from '../subject';
import { count, counted } from '../units';
import { isCommand } from './keys';
import type { Scene } from './scene';
import { FIELDS, Search } from './search';

export function SearchBox({
  subject,
  scene,
  selected,
}: {
  subject: Subject;
  scene: Scene;
  selected: number | undefined;
}) {
  const { place, ranks } = subject;
  const { graph } = scene;
  const input = useRef<HTMLInputElement>(null);
  const search = useMemo(() => new Search(place.search, place.by), [place.search, place.by]);
  const [shown, hidden] = useMemo(() => {
    const hits = search.hits(graph);
    return [hits.filter((node) => scene.has(node)), hits.filter((node) => !scene.has(node))];
  }, [search, scene]);
  const position = selected === undefined ? -1 : shown.indexOf(selected);

  const step = (by: 1 | -1) =>
    shown.length > 0 && go(graph.placeOf(shown.at(position < 0 ? Math.min(by, 0) : (position + by) % shown.length)));
  useLayoutEffect(() => {
    if (place.seek === undefined || place.seek === 'mark') return;
    adjust({
      ...graph.placeOf(shown.find((node) => String(graph.location(node).rank) === place.seek)),
      seek: undefined,
    });
  }, [place.seek, shown]);
  useEffect(() => {
    const onKeyDown = (event: KeyboardEvent) => {
      if (event.key !== '/' || !isCommand(event)) return;
      event.preventDefault();
      input.current?.select();
    };
    addEventListener('keydown', onKeyDown);
    return () => removeEventListener('keydown', onKeyDown);
  }, []);

  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key === 'Enter') step(event.shiftKey ? -1 : 1);
    if (event.key === 'Escape') input.current?.blur();
  };
  const offered = hidden[0] === undefined ? search.elsewhere(graph)?.first_rank : graph.location(hidden[0]).rank;
  const tally = position >= 0 ? `${count(position + 1)} of ${count(shown.length)}` : counted(shown.length, 'hit');
  const isPartOfTime = graph.columns.cut_at_ns !== null || place.from !== undefined || place.to !== undefined;
  const nowhere = isPartOfTime ? 'None in this part of the job’s time' : 'No node matches';
  return (
    <div class="search" role="search">
      <div class="joined">
        <select
          aria-label="Search by"
          value={search.field}
          onChange={(event) => adjust({ by: event.currentTarget.value })}
        >
          {Object.entries(FIELDS).map(([field, name]) => (
            <option key={field} value={field}>
              {name}
            </option>
          ))}
        </select>
        <input
          ref={input}
          aria-label="Search"
          placeholder="Search, then Enter"
          spellcheck={false}
          value={place.search ?? ''}
          onInput={(event) => adjust({ search: event.currentTarget.value || undefined })}
          onKeyDown={onKeyDown}
        />
        <button aria-label="Previous hit" disabled={shown.length === 0} onClick={() => step(-1)}>
          ‹
        </button>
        <button aria-label="Next hit" disabled={shown.length === 0} onClick={() => step(1)}>
          ›
        </button>
      </div>
      {!search.isEmpty && (
        <output>{shown.length > 0 ? tally : offered === undefined ? nowhere : 'None on these ranks'}</output>
      )}
      {offered !== undefined && (
        <button class="offer" onClick={() => go({ ...withRanks(subject, [...ranks, offered]), seek: String(offered) })}>
          {hidden.length > 0 ? count(hidden.length) : 'More'} on other ranks: add rank {offered}
        </button>
      )}
    </div>
  );
}
