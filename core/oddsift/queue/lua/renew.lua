#!lua flags=allow-oom
-- uses: claims
-- Extends the leases in ARGV[2...] to ARGV[1] seconds from now. Then requeues the jobs of every
-- expired lease at the head of the queue, and returns their count.

local time, lease_seconds = get_time(), ARGV[1]
local deadline = time + lease_seconds
for i = 2, #ARGV do redis.call('ZADD', KEY.leases, 'XX', deadline, ARGV[i]) end

-- After a backward step of the clock, a crashed worker's lease and key would expire late.
for _, token in ipairs(redis.call('ZRANGEBYSCORE', KEY.leases, deadline + 1, '+inf')) do
  redis.call('ZADD', KEY.leases, deadline, token)
end
for _, worker_key in ipairs(redis.call('SMEMBERS', KEY.workers)) do
  local is_oddsift_worker = redis.call('HEXISTS', worker_key, 'metrics_url') == 1
  if is_oddsift_worker then redis.call('EXPIRE', worker_key, lease_seconds, 'LT') end
end

local requeued_count = 0
for _, token in ipairs(redis.call('ZREVRANGEBYSCORE', KEY.leases, time, '-inf')) do
  local held_seconds = time - tonumber(token:match('%d+$')) / 1e6
  -- Both follow the wall clock, so a backward step can make them negative.
  local uptime = tonumber(redis.call('INFO', 'server'):match('uptime_in_seconds:(%-?%d+)'))
  -- No lease can be renewed while Redis is down, so expiry across a restart is not a crash.
  local crash_cause = uptime + 1 >= held_seconds and 'it stopped answering'
  requeued_count = requeued_count + requeue_claim(token, crash_cause)
end
return requeued_count
