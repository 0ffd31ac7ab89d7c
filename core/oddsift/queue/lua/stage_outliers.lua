#!lua flags=allow-oom
-- uses: chunks
-- Stores one chunk of a job's outliers in its hash, where no reader sees them yet.
-- ARGV: the claim's token, the job's id, the chunk's index, then each outlier's record and pixels.
-- Returns 0 if the claim no longer owns the job.

local token, key, index = ARGV[1], KEY.job_prefix .. ARGV[2], ARGV[3]
if not is_claimed_by(token, key) then return 0 end
if redis.call('HEXISTS', key, 'staged_result') == 1 then return 1 end -- A delayed duplicate.

local values = {}
for i = 4, #ARGV do values[i - 3] = ARGV[i] end
redis.call('HSET', key, 'chunk:outliers:' .. index, cmsgpack.pack(values), 'has_staged', 1)
return 1
