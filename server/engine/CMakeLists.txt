quarkd_library(quarkd_engine
  SOURCES engine.cc gauge_store.cc handle_table.cc host_field.cc host_memory.cc job.cc job_batch.cc
          resident_cache.cc scheduler.cc solve_plan.cc
  LIBRARIES quarkd_formats quarkd_heatbath quarkd_solvers absl::cleanup absl::statusor
            absl::str_format absl::strings OpenMP::OpenMP_CXX Threads::Threads)
