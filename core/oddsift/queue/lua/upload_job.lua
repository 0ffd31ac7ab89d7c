#!lua flags=allow-oom
-- uses: submission
-- Starts or finishes the upload of a large job, whose chunks upload_chunks.lua receives.
-- ARGV: options, id, header, the chunk layout, the number of chunks, their bytes, the upload's key
-- and its TTL. Returns 1 once the job exists, or 0 while chunks are missing.

local options_json, id, header, layout_json, chunk_count, chunk_bytes, upload_key, upload_ttl =
  unpack(ARGV)
local options, error_reply = parse_options(options_json)
if error_reply then return error_reply end
local layout = cjson.decode(layout_json)
local job, parse_error = parse_job(id, header, tonumber(chunk_bytes), layout.sources)

local function delete_upload()
  redis.call('DEL', upload_key)
  redis.call('HDEL', KEY.promised, upload_key)
end

local memory = read_memory()
error_reply =
  parse_error or check_job_id(job) or (not job.exists and check_durability(options, memory))
if error_reply or job.exists then
  delete_upload()
  return error_reply or 1
end

if redis.call('EXISTS', upload_key) == 0 then
  -- Admit before any chunk is sent, so that a job over the budget uses no memory.
  error_reply = admit_jobs(memory, job.stored_bytes + job.growth_bytes, 1)
  if error_reply then return error_reply end
  redis.call('HSET', upload_key, 'chunks', layout_json)
  redis.call('HSET', KEY.promised, upload_key, format_int(job.stored_bytes + job.growth_bytes))
end
if redis.call('HLEN', upload_key) - 1 < tonumber(chunk_count) then
  redis.call('EXPIRE', upload_key, upload_ttl)
  return 0
end

local _, timestamp = get_time()
reserve_jobs(job.stored_bytes, job.growth_bytes)
delete_emptied_job(job)
redis.call('PERSIST', upload_key)
redis.call('RENAME', upload_key, KEY.job_prefix .. id)
delete_upload()
job.unpacked_bytes = layout.labels + layout.sources + layout.pixels
write_job(job, options, timestamp)
return 1
