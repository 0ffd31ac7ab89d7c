-- Returns the HSET arguments for a new job's hash. claim.lua derives its field count from them, to
-- skip the validation of a hash that is unchanged since then.
local function pair_job_fields(pixels, labels, sources, call, timestamp, digest, unpacked_bytes,
    stored_bytes, growth_bytes)
  return 'pixels', pixels, 'labels', labels, 'sources', sources, 'data', call,
    'description', JOB_FUNCTION .. '()', 'origin', QUEUE, 'status', 'queued',
    'created_at', timestamp, 'enqueued_at', timestamp, 'digest', digest,
    'unpacked', unpacked_bytes, 'stored', stored_bytes, 'growth', growth_bytes
end
