-- Releases the jobs that `depends_on` an oddsift job, as RQ would, without deserializing them.
-- RQ's release is not atomic, and enqueues a job twice if two of its parents end concurrently.

local function can_release_job(id, allows_failure)
  local parents_key = KEY.dependencies_prefix .. id .. KEY.dependencies_suffix
  for _, parent_id in ipairs(redis.call('SMEMBERS', parents_key)) do
    local status = redis.call('HGET', KEY.job_prefix .. parent_id, 'status')
    if status and status ~= 'finished' and not (allows_failure and status == 'failed') then
      return false
    end
  end
  return true
end

local function release_job(id, time, timestamp)
  local key = KEY.job_prefix .. id
  local status, origin, allows_failure, at_front, rate_limit = unpack(redis.call('HMGET', key,
    'status', 'origin', 'allow_dependency_failures', 'enqueue_at_front', 'rate_limit_key'))
  if status ~= 'deferred' or not can_release_job(id, allows_failure == '1') then return false end
  if rate_limit then
    -- Only RQ's rate limiter may enqueue it. Any worker's maintenance passes it to the limiter.
    redis.call('ZADD', KEY.ready_prefix .. origin, format_int(time), id)
    redis.call('HSET', key, 'status', 'ready_to_enqueue')
    redis.call('HSET', KEY.for_limiter, id, origin)
  else
    redis.call(at_front == '1' and 'LPUSH' or 'RPUSH', KEY.queue_prefix .. origin, id)
    redis.call('HSET', key, 'status', 'queued', 'enqueued_at', timestamp)
  end
  redis.call('ZREM', KEY.deferred_prefix .. origin, id)
  return true
end

local function release_dependents(parent_key, ttl, time, timestamp)
  local dependents_key = parent_key .. KEY.dependents_suffix
  -- Other programs own these keys, and an error in them must not abort a partly written commit.
  local dependents = redis.pcall('SMEMBERS', dependents_key)
  if #dependents == 0 then return end
  for _, id in ipairs(dependents) do
    local is_ok, is_released = pcall(release_job, id, time, timestamp)
    if is_ok and is_released then redis.call('SREM', dependents_key, id) end
  end
  redis.call('EXPIRE', dependents_key, ttl)
  redis.call('HSET', parent_key, 'depended_on', 1)
end
