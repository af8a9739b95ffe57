// The nodes that are highlighted: the critical path's, or a finding's.
import { useLayoutEffect, useMemo } from 'preact/hooks';
import type { Finding } from '../api';
import { useLoaded, type Loaded } from '../loading';
import { adjust, type Place } from '../place';
import { graphQuery, type Subject } from '../subject';
import type { Graph } from './graph';

/** How long before a finding's time a graph begins that would otherwise end too early for it. */
const LEAD_NS = 1e6;

export interface Marks extends Loaded<number[]> {
  finding?: Finding;
}

/** It also follows a link that leads to the first of them. */
export function useMarks(
  subject: Subject,
  graph: Graph,
  findings: Loaded<Finding[]>,
  placeOf: (node: number) => Place,
): Marks {
  const { mark, seek, from } = subject.place;
  const path = useLoaded('path', mark === 'path' ? { ...graphQuery(subject), stamp: graph.columns.stamp } : undefined);
  const finding = findings.value?.[Number(mark) - 1];
  const nodes = useMemo(() => finding && graph.nodesOf(finding), [graph, finding]);
  useLayoutEffect(() => {
    if (seek !== 'mark' || !finding || !nodes) return;
    const [time, cut] = [finding.time_ns ?? 0, graph.columns.cut_at_ns ?? Infinity];
    const start = `${Math.max(0, time - LEAD_NS, cut)}ns`;
    if (time >= cut && from !== start) adjust({ from: start, to: undefined });
    else adjust({ ...(nodes[0] === undefined ? {} : placeOf(nodes[0])), seek: undefined });
  }, [seek, nodes]);
  return mark === 'path' ? path : { value: nodes, finding };
}
