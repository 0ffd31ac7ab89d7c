#!lua flags=allow-oom
-- uses: chunks, outliers
-- Moves a job's next staged chunk into the outlier stream. The chunk leaves the hash in the same
-- script, so each outlier is added once, however often any worker calls.
-- ARGV: the claim's token and the job's id. Returns the number of chunks that remain.

local token, key = ARGV[1], KEY.job_prefix .. ARGV[2]
if not is_claimed_by(token, key) then return 0 end
local model, staged_count, flushed_count =
  unpack(redis.call('HMGET', key, 'staged_model', 'staged_count', 'flushed_count'))
if flushed_count == staged_count then return 0 end

local field = 'chunk:outliers:' .. flushed_count
add_outliers(cmsgpack.unpack(redis.call('HGET', key, field)), model)
redis.call('HDEL', key, field)
return staged_count - redis.call('HINCRBY', key, 'flushed_count', 1)
