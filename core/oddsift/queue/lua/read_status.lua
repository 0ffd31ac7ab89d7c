#!lua flags=no-writes
-- uses: eviction
-- Returns {the queue's counts and memory as JSON, its consumer groups, its workers, when its next
-- job was queued, the time}, as one atomic snapshot. A group is {name, unread, unacknowledged,
-- seconds behind, missed}, and a worker {key, fields}.

local time = get_time()
local function get_total(name) return tonumber(redis.call('HGET', KEY.ledger, name) or 0) end
local memory = measure_memory()
local this_queue, evictable_bytes = memory.queues[1], 0
for _, queue in ipairs(memory.queues) do
  evictable_bytes = evictable_bytes + queue.read_results + get_acknowledged_bytes(queue)
end
local parts = {
  queued = this_queue.queued, reserved = memory.reserved, failed = this_queue.failed,
  results = this_queue.results + this_queue.read_results + memory.resend_records,
  outliers = this_queue.outliers, models = this_queue.models,
}
local other_bytes = memory.total
for _, bytes in pairs(parts) do other_bytes = other_bytes - bytes end
parts.other, parts.total, parts.budget = other_bytes, memory.total, memory.budget

local counts = {
  model = redis.call('LINDEX', KEY.published, 0) or cjson.null,
  suspended = redis.call('EXISTS', KEY.suspended) == 1,
  queued = redis.call('LLEN', KEY.waiting),
  started = redis.call('ZCARD', KEY.started),
  finished = redis.call('ZCOUNT', KEY.finished, time, '+inf'),
  failed = redis.call('ZCOUNT', KEY.failed, time, '+inf'),
  outliers = redis.call('XLEN', KEY.outliers),
  outliers_dropped = get_total('outliers_dropped'),
  images_scored = get_total('images_scored'),
  images_flagged = get_total('images_flagged'),
  memory = parts,
  evictable_bytes = evictable_bytes,
}

local groups, workers = {}, {}
for i, group in ipairs(list_consumer_groups(KEY)) do
  local oldest_time = group.oldest_id and tonumber(group.oldest_id:match('%d+')) / 1000 or time
  local lag_seconds = math.max(time - oldest_time, 0)
  local missed_count = tonumber(redis.call('HGET', KEY.groups, 'missed:' .. group.name)) or 0
  groups[i] = {group.name, group.unread, group.pending, lag_seconds, missed_count}
end
for _, key in ipairs(redis.call('SMEMBERS', KEY.workers)) do
  local fields = redis.call('HGETALL', key)
  if #fields > 0 then workers[#workers + 1] = {key, fields} end
end
local next_id = redis.call('LINDEX', KEY.waiting, 0)
local enqueued_at = next_id and redis.pcall('HMGET', KEY.job_prefix .. next_id, 'enqueued_at')[1]
return {cjson.encode(counts), groups, workers, enqueued_at or '', format_time(time)}
