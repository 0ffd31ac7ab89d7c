-- uses: memory, results, outliers
-- Frees memory for new work: first data that has been read, and as a last resort unread outliers.
-- Each step is bounded, because Redis blocks while a script runs.

local MAX_EVICTION_STEPS, MAX_RESULTS_PER_STEP = 3, 1024
-- Evicting this fraction of the budget beyond the shortfall lets the next submits skip eviction.
local EVICTION_SLACK_FRACTION = 1 / 64
-- A queue whose jobs use this fraction of the budget waits for its workers, and drops nothing.
local BACKLOG_FRACTION = 0.1
-- Unread outliers keep this fraction of the usable capacity. Otherwise a leak elsewhere, such as
-- results that are never read, would displace them all, and then still block submits.
local UNREAD_OUTLIER_FRACTION = 0.25

local function get_acknowledged_bytes(queue)
  local outlier_count = count_acknowledged_outliers(queue.keys, list_consumer_groups(queue.keys))
  return math.floor(outlier_count * get_mean_outlier_bytes(queue))
end

-- One step, on the largest pool of read results or acknowledged outliers. Returns if it advanced.
local function evict_read_data(memory, target_bytes)
  local pools = {}
  for _, queue in ipairs(memory.queues) do
    table.insert(pools, {bytes = queue.read_results, evict_data = function()
      local mean_bytes = queue.read_results / (redis.call('ZCARD', queue.keys.read_results) + 1)
      local max_count =
        math.min(math.ceil(target_bytes / math.max(mean_bytes, JOB_BYTES)), MAX_RESULTS_PER_STEP)
      local _, has_advanced = evict_read_results(queue.name, max_count)
      trim_resend_records(RESEND_RECORD_FRACTION * memory.budget)
      return has_advanced
    end})
    table.insert(pools, {bytes = get_acknowledged_bytes(queue), evict_data = function()
      local max_count = math.ceil(target_bytes / get_mean_outlier_bytes(queue))
      return select(2, evict_acknowledged_outliers(queue.keys, max_count))
    end})
  end
  table.sort(pools, function(a, b) return a.bytes > b.bytes end)
  for _, pool in ipairs(pools) do
    if pool.evict_data() then return true end
  end
  return false
end

-- One step, on data with no TTL: outliers with no consumer group. Nothing is dropped unless
-- that admits the job. Returns whether it advanced.
local function evict_unread_data(memory, required_bytes, shortfall)
  local backlog_bytes = memory.queues[1].queued + memory.queues[1].reserved
  if backlog_bytes >= BACKLOG_FRACTION * memory.budget then return false end
  local unread_bytes, largest_queue = 0, nil
  for _, queue in ipairs(memory.queues) do
    if queue.outlier_count > 0 and #list_consumer_groups(queue.keys) == 0 then
      unread_bytes = unread_bytes + queue.outliers
      if not largest_queue or queue.outliers > largest_queue.outliers then largest_queue = queue end
    end
  end

  local capacity =
    memory.budget - required_bytes - memory.other - sum_parts(memory.queues, {'models'})
  if capacity < memory.resend_records then -- The job needs nearly the entire budget.
    if capacity < 0 or shortfall > unread_bytes + memory.resend_records then return false end
    trim_resend_records(capacity / 2)
    return true
  end
  local droppable_bytes =
    unread_bytes - UNREAD_OUTLIER_FRACTION * (capacity - memory.resend_records)
  if shortfall > droppable_bytes then return false end
  local bytes = math.min(shortfall + EVICTION_SLACK_FRACTION * memory.budget, droppable_bytes)
  local outlier_count = math.ceil(bytes / get_mean_outlier_bytes(largest_queue))
  return drop_unread_outliers(largest_queue.keys, outlier_count) > 0
end

-- Evicts until `required_bytes` more fit the budget. Returns 'fits', 'full', or 'evicting' if
-- another call can free more; and the last measurement.
local function reclaim_memory(required_bytes, can_drop_unread)
  for step = 0, MAX_EVICTION_STEPS do
    local memory = measure_memory()
    local shortfall = memory.total + required_bytes - memory.budget
    if shortfall <= 0 then return 'fits', memory end
    if step == MAX_EVICTION_STEPS then return 'evicting', memory end
    if not evict_read_data(memory, shortfall + EVICTION_SLACK_FRACTION * memory.budget) then
      -- Redis buffers a script's writes for the AOF until the script ends, so a measurement after
      -- a step is too high to justify a refusal or a drop.
      if step > 0 then return 'evicting', memory end
      if not (can_drop_unread and evict_unread_data(memory, required_bytes, shortfall)) then
        return 'full', memory
      end
    end
  end
end
