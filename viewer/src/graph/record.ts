// A node's record, as a dataset has it. The server has checked the keys named here; others may hold anything.

export interface Slice {
  rank_id: number;
  mem_type: string;
  offset: number;
  len: number;
  ms_id?: unknown;
}

export interface NodeRecord {
  src_slice?: Slice;
  dst_slice?: Slice;
  src_slices?: Slice[];
  dst_slices?: Slice[];
  src_groups?: Slice[][];
  merged_src_slices?: Slice[];
  merged_dst_slices?: Slice[];
  merged_src_groups?: Slice[][];
  ccu_trace?: Record<string, unknown>;
  commtrace?: {
    file?: string;
    callers?: string;
    within?: string;
    reduction?: string;
    peer?: number;
    tag?: number | string;
    bytes: number;
    begin_ns: number;
    end_ns: number;
    state?: string;
    failed_polls?: number;
    missing_calls?: number;
    runs?: {
      count: number;
      min_bytes: number;
      max_bytes: number;
      time_ns: number;
      min_time_ns: number;
      max_time_ns: number;
    };
  };
  [other: string]: unknown;
}

export function plain(value: unknown): string {
  return typeof value === 'string' ? value : JSON.stringify(value);
}
