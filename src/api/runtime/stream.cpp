// Streams, and the events and graphs that go with them.
#include "api/guard.h"
#include "api/handles.h"

using namespace shunt;
using namespace shunt::api;

struct shunt_event {
  std::shared_ptr<Device> device;
  std::unique_ptr<Event> event;
};

struct shunt_graph {
  std::shared_ptr<Device> device;
  std::unique_ptr<Graph> graph;
};

namespace {

Stream capturable(Stream stream) {
  require(stream != nullptr, "stream is null; the default stream cannot be captured");
  return stream;
}

}  // namespace

shunt_status shunt_stream_create(shunt_context* context, void** stream) {
  return guarded([&] {
    not_null(stream, "stream") = nullptr;
    *stream = device_of(context)->create_stream();
  });
}

shunt_status shunt_stream_synchronize(shunt_context* context, void* stream) {
  return guarded([&] { device_of(context)->synchronize(stream); });
}

shunt_status shunt_stream_call_host(shunt_context* context, shunt_host_function function, void* user_data,
                                    void* stream) {
  return guarded([&] {
    Device& device = *device_of(context);
    require(function != nullptr, "function is null");
    device.call_host(function, user_data, stream);
  });
}

shunt_status shunt_stream_destroy(shunt_context* context, void* stream) {
  return guarded([&] {
    if (stream != nullptr) device_of(context)->destroy_stream(stream);
  });
}

shunt_status shunt_event_create(shunt_context* context, shunt_event** event) {
  return create(event, "event", [&] { return shunt_event{device_of(context), device_of(context)->create_event()}; });
}

shunt_status shunt_event_record(shunt_event* event, void* stream) {
  return guarded([&] { not_null(event, "event").event->record(stream); });
}

shunt_status shunt_event_wait(shunt_event* event, void* stream) {
  return guarded([&] { not_null(event, "event").event->hold_back(stream); });
}

shunt_status shunt_event_get_elapsed(shunt_event* start, shunt_event* end, double* microseconds) {
  return guarded([&] {
    const shunt_context_info& first = not_null(start, "start").device->info();
    const shunt_context_info& last = not_null(end, "end").device->info();
    double& elapsed = not_null(microseconds, "microseconds");
    require(first.backend == last.backend && first.device == last.device, "start and end are on different devices");
    elapsed = start->event->microseconds_until(*end->event);
  });
}

void shunt_event_destroy(shunt_event* event) { delete event; }

shunt_status shunt_graph_begin_capture(shunt_context* context, void* stream) {
  return guarded([&] { device_of(context)->begin_capture(capturable(stream)); });
}

shunt_status shunt_graph_end_capture(shunt_context* context, void* stream, shunt_graph** graph) {
  return create(graph, "graph",
                [&] { return shunt_graph{device_of(context), device_of(context)->end_capture(capturable(stream))}; });
}

shunt_status shunt_graph_launch(shunt_graph* graph, void* stream) {
  return guarded([&] { not_null(graph, "graph").graph->launch(stream); });
}

void shunt_graph_destroy(shunt_graph* graph) { delete graph; }
