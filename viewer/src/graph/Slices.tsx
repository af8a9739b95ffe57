// The memory that a task reads and writes.
import { bytes, count, counted } from '../units';
import { plain, type NodeRecord, type Slice } from './record';

/** The size of one of a CCU's memory slices. */
const MS_BYTES = 4096;
const MAX_CARDS = 100;

function msid({ ms_id, mem_type, offset }: Slice): string | undefined {
  if (ms_id !== undefined && ms_id !== null) return plain(ms_id);
  return (mem_type === 'MS_CCU' || mem_type === 'MS') && offset % MS_BYTES === 0
    ? String(offset / MS_BYTES)
    : undefined;
}

/** Each that differs, with how often it comes. */
function distinct(slices: Slice[]): { slice: Slice; times: number }[] {
  const found = new Map<string, { slice: Slice; times: number }>();
  for (const slice of slices) {
    const key = JSON.stringify([slice.rank_id, slice.mem_type, msid(slice), slice.offset, slice.len]);
    found.set(key, { slice, times: (found.get(key)?.times ?? 0) + 1 });
  }
  return [...found.values()];
}

function SliceCard({ slice, times }: { slice: Slice; times: number }) {
  const id = msid(slice);
  const fields = [
    ['rank', slice.rank_id],
    ['type', slice.mem_type],
    id === undefined ? ['offset', count(slice.offset)] : ['MSID', id],
    ['size', `${count(slice.len)} B${times > 1 ? ` × ${times}` : ''}`],
  ];
  return (
    <dl class="slice">
      {fields.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

function List({ title, slices }: { title: string; slices: Slice[] }) {
  const cards = distinct(slices);
  const numbered = cards.filter(({ slice }) => msid(slice) !== undefined);
  const folded = numbered.length > 1 ? numbered : [];
  const open = folded.length > 0 ? cards.filter(({ slice }) => msid(slice) === undefined) : cards;
  const some = (list: typeof cards) => (
    <>
      {list.slice(0, MAX_CARDS).map((card, index) => (
        <SliceCard key={index} {...card} />
      ))}
      {list.length > MAX_CARDS && <p class="faint">The raw JSON has {count(list.length - MAX_CARDS)} more.</p>}
    </>
  );
  return (
    <section aria-label={title}>
      <h3>{title}</h3>
      {folded.length > 0 && (
        <details class="slice-fold">
          <summary>
            {counted(new Set(folded.map(({ slice }) => `${slice.rank_id} ${msid(slice)}`)).size, 'MSID')} used in total{' '}
            <span class="faint">{bytes(folded.reduce((sum, { slice }) => sum + slice.len, 0))}</span>
          </summary>
          {some(folded)}
        </details>
      )}
      {some(open)}
    </section>
  );
}

export function Slices({ record }: { record: NodeRecord }) {
  // A merged list says the same in fewer slices.
  const shortest = <T,>(merged: T[] = [], one: T | undefined, many: T[] = []) =>
    merged.length > 0 ? merged : one ? [one, ...many] : many;
  const groups = shortest(record.merged_src_groups, undefined, record.src_groups).slice(0, MAX_CARDS);
  const lists = [
    { title: 'Source', slices: shortest(record.merged_src_slices, record.src_slice, record.src_slices) },
    ...groups.map((slices, index) => ({ title: `Source group ${index + 1}`, slices })),
    { title: 'Destination', slices: shortest(record.merged_dst_slices, record.dst_slice, record.dst_slices) },
  ];
  return (
    <>
      {lists
        .filter((list) => list.slices.length > 0)
        .map((list) => (
          <List key={list.title} {...list} />
        ))}
    </>
  );
}
