// The kinds of task that have a colour of their own, which `style/theme.css` gives.

export const KINDS = [
  'TRANS_MEM',
  'REDUCE',
  'RECORD',
  'WAIT',
  'CCU_GRAPH',
  'AIV_GRAPH',
  'collective',
  'other',
] as const;
export type Kind = (typeof KINDS)[number];

/** A collective's task is named after its call. */
const COLLECTIVE =
  /^JOIN$|reduce|gather|scatter|all_?to_?all|bcast|broadcast|barrier|scan|collect|fan_?(in|out)|_to_all$/i;
const NOT_COLLECTIVE = /^AIV_|reduce_local/i;

export function kindOf(task: string): Kind {
  const plain = task.replace(/^BATCH_/, '');
  return (
    KINDS.find((kind) => kind === plain) ??
    (COLLECTIVE.test(task) && !NOT_COLLECTIVE.test(task) ? 'collective' : 'other')
  );
}
