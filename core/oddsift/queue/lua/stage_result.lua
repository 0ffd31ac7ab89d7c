#!lua flags=allow-oom
-- uses: chunks
-- Makes a job's staged outliers final, with their result. After this the job is never scored
-- again: whichever worker claims it flushes the outliers, and commits this result.
-- ARGV: the claim's token, the job's id, the result, the model version, the image count, the
-- staged chunk count, and whether the result refers to the job's chunks of sources.

local token, id, result, model, image_count, chunk_count, keeps_sources = unpack(ARGV)
local key = KEY.job_prefix .. id
if not is_claimed_by(token, key) or redis.call('HEXISTS', key, 'staged_result') == 1 then return end

redis.call('HDEL', key, 'pixels', 'labels', 'sources')
delete_chunks(key, {pixels = true, labels = true, sources = keeps_sources == '0'})
redis.call('HSET', key, 'staged_result', result, 'staged_model', model,
  'staged_images', image_count, 'staged_count', chunk_count, 'flushed_count', 0)
