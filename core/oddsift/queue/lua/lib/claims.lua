-- Ending a claim, and requeuing its jobs after a worker crash.

-- A crashed worker's jobs are retried in groups of this size, and after another crash individually.
-- Retrying individually at once would cost two disk writes for each of thousands of valid jobs.
local SUSPECT_GROUP_SIZE = 32
-- A job with staged outliers has been scored once, so it is unlikely to cause later crashes. Such
-- jobs take seconds, and would otherwise be failed for unrelated crashes.
local MAX_IGNORED_CRASHES = 10

-- Deletes a claim, and returns the ids of its jobs.
local function end_claim(token)
  local packed_ids = redis.call('HGET', KEY.claims, token)
  redis.call('ZREM', KEY.leases, token)
  if not packed_ids then return {} end
  local ids, entries = cmsgpack.unpack(packed_ids), {}
  for i, id in ipairs(ids) do entries[i] = id .. ':' .. token end
  redis.call('ZREM', KEY.started, unpack(entries))
  redis.call('HDEL', KEY.claims, token)
  return ids
end

-- Requeues a claim's jobs at the head of the queue, and returns their count.
-- `crash_cause` is false if the worker released the claim without crashing.
local function requeue_claim(token, crash_cause)
  local ids, requeued_count = end_claim(token), 0
  for i = #ids, 1, -1 do
    local key = KEY.job_prefix .. ids[i]
    local claim, status, suspect_group_size, crash_count, has_staged =
      unpack(redis.pcall('HMGET', key, 'claim', 'status', 'suspect', 'deaths', 'has_staged'))
    if claim == token and status == 'started' then
      if crash_cause then
        local is_ignored = has_staged
          and redis.call('HINCRBY', key, 'ignored_deaths', 1) <= MAX_IGNORED_CRASHES
        if suspect_group_size == '1' and not is_ignored then
          redis.call('HSET', key, 'deaths', (tonumber(crash_count) or 0) + 1,
            'last_death', crash_cause)
        end
        redis.call('HSET', key, 'suspect', #ids > SUSPECT_GROUP_SIZE and SUSPECT_GROUP_SIZE or 1)
      end
      redis.call('HSET', key, 'status', 'queued')
      redis.call('HDEL', key, 'claim', 'worker_name', 'started_at')
      redis.call('LPUSH', KEY.waiting, ids[i])
      requeued_count = requeued_count + 1
    end
  end
  return requeued_count
end
