// The members of the API's answers that the console reads.

export type Purpose = "control" | "query" | "pipeline" | "replication";

export interface Status {
  site: string;
  version: string;
  degraded: Record<string, string>;
}

export interface Period {
  name: "day" | "month";
  limit_bytes: number;
  used_bytes: number;
  resets_at: string;
  exhausted_at: string | null;
}

export interface Link {
  connected: boolean;
  link_bytes: Record<"up" | "down", Partial<Record<Purpose, number>>> | null;
  stopped: Purpose[];
  budget: { periods: Period[] } | null;
  last_contact?: string | null;
  version?: string | null;
  clock_skew_s?: number | null;
  error?: string | null;
}

export interface Site extends Link {
  name: string;
  parent: string;
}

export interface Sites {
  site: string;
  sites: Site[];
  uplink: (Link & { parent: string | null }) | null;
}

export interface Report {
  site: string;
  age_s: number;
  metrics: Partial<Record<string, Record<string, number>>>;
  children: Site[];
}

export interface Reports {
  reports: Report[];
  forwarding_bytes: Record<string, number>;
}

export interface Column {
  name: string;
  type: string;
}

export interface AnswerSource {
  stream: string;
  source: "rollup" | "coarsened" | "sketch" | "expired" | "private";
  use: "exact" | "approximate" | "left out";
  sites?: string[];
  resolution_s?: number;
  first?: string;
  last?: string;
  form?: string;
  error?: number;
}

export interface Answer {
  columns: Column[];
  rows: unknown[][];
  missing_sites: string[];
  complete_until?: Record<string, string | null>;
  as_of?: string;
  exact?: boolean;
  sources?: AnswerSource[];
  stats: {
    link_bytes: number;
    elapsed_ms: number;
    partitions_replicated: number;
    link_bytes_by_site?: Record<string, number>;
  };
}

export interface Holding {
  name: string;
  key: string;
  columns: Column[];
  sites: string[];
  partitions: { count: number; bytes: number };
  replicas: { count: number; bytes: number };
}

export interface ReferenceTable {
  table: string;
  rows: number;
  columns: Column[];
}

export interface Partition {
  site: string;
  file: string;
  replica: boolean;
  rows: number;
  bytes: number;
  min_time: string | null;
  max_time: string | null;
  shipped_bytes?: number;
  state?: "live" | "archived" | "returning" | "retired" | "orphaned";
  lacks?: string[];
  rollup?: boolean;
  resolution_s?: number;
}

export interface Partitions {
  partitions: Partition[];
  open: { rows: number }[];
  set_aside: { site: string; reason: string }[];
}

export interface Heat {
  read_bytes: Record<string, number>;
  at_parent: string[];
}

export interface Copy {
  time: string;
  origin: string;
  fields: string[];
  rollup: boolean;
  copy_bytes: number;
  saved_bytes: number;
  reads: number;
  state: "held" | "evicted" | "withdrawn";
  reason: string;
}

export interface Stance {
  site: string;
  stream: string;
  strategy: string;
  threshold: number | null;
  pins: number;
  notes: string[];
  copies: number;
  copy_bytes: number;
  saved_bytes: number;
}

export interface Decisions {
  streams: Stance[];
  copies: Copy[];
}

export interface Usage {
  site: string;
  stream: string;
  result_bytes: number;
}

export interface Resource<Spec, Own> {
  name: string;
  spec: Spec;
  status: { state: "applied" | "pending" | "failed"; error: string | null } & Partial<Own>;
}

export interface Task {
  task: string;
  instance: number;
  role: "source" | "rows" | "window" | "join" | "output";
  rows_in: number;
  rows_out: number;
  busy_s: number;
  dropped: number;
  sent: Record<string, number>;
  queued: number;
  state_bytes: number;
  watermark: string | null;
}

export interface Output {
  from: string;
  stream: string | null;
  webhook: object | null;
  kafka: string | null;
  controller: boolean | string;
  keep: string | null;
}

export interface Box extends Record<string, unknown> {
  from?: string;
  union?: string[];
  join?: string[];
}

export interface Sink {
  rows: number;
  backlog_bytes: number;
  error: string | null;
}

export interface Placed {
  box: string;
  lane: string | null;
  site: string;
  standby: string[];
  why: string;
  bytes_per_s: number;
}

export interface Placement {
  state: "applied" | "pending" | "failed" | "rolled back";
  reason: string | null;
  sites: Record<string, { state: "applied" | "pending" | "failed"; reason: string | null }>;
  boxes: Placed[];
  bytes_per_s: number;
  measured: boolean;
  lost: string[];
  left_out: Record<string, string>;
}

export interface Carrier {
  state: "live" | "behind" | "stopped" | "away";
  fault: string | null;
  rows: number;
  link_bytes: number;
}

export type Share = Resource<{ owner: string; here: string[] }, {}>;

export type Pipeline = Resource<
  { boxes: Record<string, Box>; outputs: Record<string, Output> },
  {
    running: boolean;
    fault: string | null;
    lag_s: number;
    shedding: boolean;
    tasks: Task[];
    outputs: Record<string, { sinks: Record<string, Sink> }>;
    drops: { reason: string } | null;
    placement: Placement;
    arrows: Record<string, Carrier>;
    lent: Record<string, { site: string; fault: string | null }>;
  }
>;

export type Trigger = Resource<
  {
    stream: string;
    when?: string;
    clear?: string;
    where?: string;
    hold?: string;
    each?: boolean;
    window?: string;
    silent?: string;
    relay?: string;
    webhook?: object;
    into?: string;
    controller?: boolean;
  },
  {
    stream_exists: boolean;
    missing_columns: string[];
    firing: number;
    queued: number;
    delivery_error: string | null;
  }
>;

export interface Firing {
  trigger: string;
  state: "firing" | "resolved";
  site: string;
  time: string;
  series: Record<string, unknown>;
  values: Record<string, unknown>;
}

export type Rule = Resource<
  {
    trigger: string;
    site: string | null;
    actuator: string;
    value: unknown;
    priority: number;
    dry_run: boolean;
    enabled: boolean;
  },
  { running: boolean }
>;

export interface Claim {
  holder: string;
  priority: number;
  value: unknown;
  expires: string | null;
  dry_run: boolean;
}

export interface Actuator {
  name: string;
  limits: { min?: number; max?: number; values?: unknown[] };
  value: unknown;
  target: unknown;
  pending: boolean;
  error: string | null;
  claims: Claim[];
}

export interface Control {
  dry_run: boolean;
  actuators: Actuator[];
}

export interface AuditEntry {
  time: string;
  outcome: string;
  actuator: string | null;
  by: string;
  why: string;
  value: unknown;
  dry_run: boolean;
  count: number;
}
