#!lua flags=allow-oom
-- uses: admission, failures
-- Appends the failed jobs in ARGV to the queue, while they fit the budget. Returns the number of
-- ids processed, and the ids requeued. Jobs that aren't failed, or have no content, are skipped.

local _, timestamp = get_time()
local queued_ids = {}
for i, id in ipairs(ARGV) do
  local key = KEY.job_prefix .. id
  if has_failed(id) and redis.call('HEXISTS', key, 'emptied') == 0 then
    local stored_bytes, growth_bytes = unpack(redis.call('HMGET', key, 'stored', 'growth'))
    stored_bytes, growth_bytes = tonumber(stored_bytes) or 0, tonumber(growth_bytes) or 0
    local error_reply = admit_jobs(read_memory(), growth_bytes, 1)
    if error_reply then return i == 1 and error_reply or {i - 1, queued_ids} end

    add_queued_bytes(stored_bytes, growth_bytes)
    clear_failure(id)
    redis.call('HDEL', key, 'claim', 'worker_name', 'started_at', 'ended_at')
    redis.call('HSET', key, 'status', 'queued', 'enqueued_at', timestamp)
    redis.call('PERSIST', key)
    redis.call('RPUSH', KEY.waiting, id)
    queued_ids[#queued_ids + 1] = id
  end
end
return {#ARGV, queued_ids}
