#!lua flags=allow-oom
-- uses: submission
-- Enqueues jobs atomically, and returns their ids.
-- ARGV: an optional JSON object of options, then each job's id, header, labels, sources and pixels.

local option_count = #ARGV % 5
if #ARGV == 0 or option_count > 1 then return refuse_call(EXPECTED_ARGUMENTS) end
local options, error_reply = parse_options(option_count == 1 and ARGV[1] or '{}')
if error_reply then return error_reply end

local ids, new_jobs, digests, stored_bytes, growth_bytes = {}, {}, {}, 0, 0
for i = option_count + 1, #ARGV, 5 do
  local id, header, labels, sources, pixels = unpack(ARGV, i, i + 4)
  local job, parse_error = parse_job(id, header, #labels + #sources + #pixels, #sources)
  if parse_error then return parse_error end
  job.labels, job.sources, job.pixels = labels, sources, pixels
  job.digest = job.digest or redis.sha1hex(table.concat({header, labels, sources, pixels}, '\0'))

  if digests[id] then
    if digests[id] ~= job.digest then return refuse_other_content(id) end
  else
    error_reply = check_job_id(job)
    if error_reply then return error_reply end
    if not job.exists then
      digests[id], new_jobs[#new_jobs + 1] = job.digest, job
      stored_bytes, growth_bytes = stored_bytes + job.stored_bytes, growth_bytes + job.growth_bytes
    end
  end
  ids[#ids + 1] = id
end
if #new_jobs == 0 then return ids end

local memory = read_memory()
error_reply = check_durability(options, memory)
  or admit_jobs(memory, stored_bytes + growth_bytes, #new_jobs)
if error_reply then return error_reply end

local _, timestamp = get_time()
reserve_jobs(stored_bytes, growth_bytes)
for _, job in ipairs(new_jobs) do
  delete_emptied_job(job)
  write_job(job, options, timestamp)
end
return ids
